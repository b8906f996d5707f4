#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "cluster/collectives.hpp"
#include "fs/block_cache.hpp"
#include "fs/gc_pin.hpp"
#include "fs/internal.hpp"
#include "fs/quota_tracker.hpp"
#include "fs/tree_overlay.hpp"
#include "fs/uploader.hpp"

namespace railyard::fs {

/// The in-memory state of a file that is open, or has writes to commit.
struct Inode {
  Inode(std::string where, IndexEntry stored, Staging& staging)
      : first_id(stored.id),
        is_edited(stored.is_edited()),
        path(std::move(where)),
        data(std::move(stored), staging) {}

  const FileId first_id;
  std::atomic<bool> is_edited;

  // Guarded by FsSession::mutex_.
  std::string path;
  std::size_t open_count = 0;
  /// The FsSession::generation_ at which `data` was last rebased.
  std::atomic<std::uint64_t> generation = 0;
  /// Removed through this session. Its writes are never committed.
  bool is_removed = false;
  /// The file has been closed or flushed, so its writes go into the next commit.
  std::atomic<bool> commit_pending = false;
  std::uint64_t flushes = 0;
  /// The number of the file's last mutation, counted from 1 over the whole session.
  std::uint64_t last_mutation = 0;
  /// Set if a commit of this file conflicted with another node's change.
  int conflict = 0;

  /// Guards `data` and `epoch`. Taken after FsSession::mutex_, and never held over a store request.
  std::mutex mutex;
  FileData data;
  /// Of all that the file uploads until its writes are next queued, so that the pin need name only
  /// one epoch for it, however long that takes.
  EpochLease epoch;
  std::mutex appending;
};
using InodePtr = std::shared_ptr<Inode>;

/// One connection to a container: the newest tree that it knows, the mutations that wait for a
/// commit, and the open files. Paths are normalized, and have no slash at either end. Thread-safe.
///
/// A change of names or attributes becomes a mutation at once. A file's writes do so only when the
/// file is closed, synced or renamed, so that committing one file never publishes another that is
/// half rewritten.
class FsSession {
 public:
  /// `before_creating` is called if there is no container and one is to be made, and may throw.
  FsSession(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
            Context& context, const std::function<void()>& before_creating = {});
  ~FsSession();

  // Calls that take paths: names.cpp.
  std::optional<IndexEntry> look_up(const std::string& path, Status* status = nullptr);
  std::vector<FolderEntry> list(const std::string& folder, const FolderEntry* after,
                                std::size_t max_entries);
  /// `id_if_new` is for a forked child, which passes the id of a file that its parent has created
  /// and may not have committed yet.
  InodePtr open(const std::string& path, int flags, const StatusChange& if_new,
                std::optional<FileId> id_if_new = {});
  void make(const std::string& path, FileType type, std::string_view target,
            const StatusChange& status);
  void remove(const std::string& path, bool folder);
  void rename(const std::string& from, const std::string& to, bool replace);
  /// Applies a setattr, setxattr or removexattr mutation to a path, or to an open file.
  void setattr(const std::string& path, Mutation mutation);
  void setattr(const InodePtr& inode, Mutation mutation);

  // Calls that take open files: files.cpp.
  Status status(const InodePtr& inode);
  std::uint64_t revision(const InodePtr& inode);
  std::size_t read(const InodePtr& inode, std::uint64_t offset, std::span<char> buffer,
                   const std::pair<std::uint64_t, std::uint64_t>& ahead);
  [[nodiscard]] std::uint64_t max_ahead_bytes() const { return blocks_.max_ahead_bytes(); }
  void write(const InodePtr& inode, std::uint64_t offset, std::string_view bytes);
  /// Returns a staging chunk for another process to write in. adopt_chunk() then makes the bytes
  /// part of the file.
  std::shared_ptr<Chunk> acquire_chunk(const InodePtr& inode, std::uint64_t offset);
  void adopt_chunk(const InodePtr& inode, const std::shared_ptr<Chunk>& chunk, std::uint64_t offset,
                   std::uint64_t bytes);
  void truncate(const InodePtr& inode, std::uint64_t size);
  void sync(const InodePtr& inode);
  void flush(const InodePtr& inode);
  void release(const InodePtr& inode);

  // Calls that come before a collective commit: sharing.cpp. internal.hpp has the contracts.
  void withdraw(const InodePtr& inode, std::span<const internal::Range> ranges);
  void share(checkpoint::Collectives& collectives);

  // Commits: fs_session.cpp.
  void commit_all();
  void commit_all(checkpoint::Collectives& collectives);
  /// Frees all that edits have left, if there is any, and what other nodes may still read too.
  void collect_now();

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// One attempt to commit. Even if it has failed, its record may be in the log, or arrive later.
  struct CommitAttempt {
    AppendId id;  ///< Its number is 0 if it has not tried to write a record.
    std::size_t mutations = 0;
    Conflicts conflicts;
    bool has_succeeded = false;

    static void fields(auto& self, auto& codec) {
      codec(self.id, self.conflicts, self.has_succeeded);
    }
  };

  [[nodiscard]] std::int64_t now_ns() const { return context_.runtime.wall_time_ns(); }
  void require_writable(std::string_view action, std::string_view path) const;

  /// Catches up with the log, unless that has been done since `since`.
  void refresh(Instant since);
  /// Like refresh(), but one wait shorter, for an answer that may be a moment old anyway.
  void refresh_cache(Instant since);
  Container adopted();
  /// Runs `step` under `mutex_`. If the step finds damage, the tree in hand may have been garbage
  /// collected, so the step is run again if there is a newer tree.
  void with_overlay(const std::function<void()>& step);
  void add(Mutation mutation);
  /// Commits now if the policy is on_close.
  void finish_change();
  void commit();
  void commit_with_retries(const std::function<bool(bool is_behind)>& attempt);
  void report_conflicts();
  bool has_dropped_files();
  void collect_if_due();
  bool has_uncommitted_uploads();
  void flush_closed_files();
  void background_flusher(const std::stop_token& stop);
  void start_flusher();
  void update_gc_pin();

  // The caller of these must hold `log_mutex_`.
  void catch_up_with_log();
  void adopt_log();
  bool publish(const std::vector<Mutation>& mutations, CommitAttempt& attempt);
  bool commit_collectively(checkpoint::Collectives& collectives);
  void resolve_attempts();
  void require_resolved();
  void adopt_commit(std::size_t mutations, const Conflicts& conflicts);

  // The caller of these must hold `mutex_`.
  [[nodiscard]] std::uint64_t last_mutation() const {
    return mutations_committed_ + mutations_.size();
  }
  [[nodiscard]] bool has_mutations(const Inode& inode) const {
    return inode.last_mutation > mutations_committed_;
  }
  [[nodiscard]] FileId resolve_alias(FileId id) const;
  TreeOverlay& overlay();
  IndexEntry require(const std::string& path, std::string_view action);
  void require_parent_folder(const std::string& path, std::string_view action);
  Mutation mutation_to_create(const std::string& path, FileType type, const StatusChange& status);
  InodePtr inode_at(const IndexEntry& file);
  void register_inode(const InodePtr& inode);
  void unregister_inode(const InodePtr& inode);
  void move(const InodePtr& inode, std::string path);
  void catch_up(Inode& inode);
  void orphan(const IndexEntry& file);
  void forget_if_unused(const InodePtr& inode);
  std::vector<InodePtr> inodes_below(const std::string& path);

  void bring_up_to_date(Inode& inode);
  void prepare_to_write(const InodePtr& inode);
  std::uint64_t uncommitted_bytes();
  void wait_for_staging_space();
  void stage(const InodePtr& inode, std::uint64_t offset, const std::function<bool()>& step);
  void send(const InodePtr& inode, std::uint64_t offset);
  void upload(const std::vector<InodePtr>& inodes);
  /// Uploads the staged writes of these files, and queues them as mutations for the next commit.
  void upload_and_queue(const std::vector<InodePtr>& inodes, bool only_pending = false);
  std::vector<InodePtr> all_inodes(bool only_pending = false);

  Store& store_;
  const FileSystemOptions options_;
  Context& context_;
  const std::uint64_t id_sequence_;
  Staging staging_;
  BlockCache blocks_;
  GcPin gc_pin_;
  QuotaTracker quota_;

  /// Taken before the other locks, and held while waiting in the commit queue.
  std::mutex commit_mutex_;
  std::uint64_t uncontended_commits_;
  Duration last_attempt_{};

  std::mutex log_mutex_;  ///< Taken before `mutex_`, and held over store requests.
  Container container_;
  std::atomic<Instant> refreshed_;
  std::atomic<Instant> peeked_ = refreshed_.load();  ///< By refresh_cache().
  std::vector<CommitAttempt> unresolved_;
  std::set<FileId> brought_back_;
  std::uint64_t uncommitted_copies_ = 0;  ///< Out of packs, by attempts that have failed.

  std::mutex mutex_;
  ShardCache& shards_ = container_.shards();
  TreeRef tree_;
  Container adopted_ = container_;  ///< The state of the log that `tree_` comes from.
  std::atomic<std::uint64_t> generation_ = 1;
  std::optional<TreeOverlay> overlay_;
  TreeOverlay::Aliases aliases_;
  std::vector<Mutation> mutations_;
  /// How many mutations at the front of `mutations_` are the same on all ranks of a group.
  std::size_t shared_mutations_ = 0;
  std::uint64_t mutations_committed_ = 0;
  std::map<FileId, int> unreported_;  ///< The errno for each file.
  std::uint64_t ordinal_ = 0;
  std::multimap<std::string, InodePtr> inodes_;
  std::map<FileId, InodePtr> inodes_by_id_;
  std::vector<InodePtr> orphans_;

  Uploader uploader_;
  std::atomic<bool> commit_pending_ = false;
  std::once_flag flusher_started_;
  std::unique_ptr<Runtime::Task> flusher_;
};

Attributes attributes_of(const StatusChange& change);

}  // namespace railyard::fs
