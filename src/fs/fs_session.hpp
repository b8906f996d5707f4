#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "cluster/collectives.hpp"
#include "fs/block_cache.hpp"
#include "fs/gc_pin.hpp"
#include "fs/group_commit.hpp"
#include "fs/inode.hpp"
#include "fs/internal.hpp"
#include "fs/lock_manager.hpp"
#include "fs/quota_tracker.hpp"
#include "fs/tree_overlay.hpp"
#include "fs/uploader.hpp"

namespace railyard::fs {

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
  /// Of `entry` it takes the path, the type, a link's target and what makes it special.
  void make(const Entry& entry, const StatusChange& status);
  void link(const std::string& from, const std::string& to);
  void remove(const std::string& path, bool folder);
  void rename(const std::string& from, const std::string& to, bool replace);
  /// Applies a setattr, setxattr or removexattr mutation to a path, or to an open file.
  void setattr(const std::string& path, Mutation mutation);
  void setattr(const InodePtr& inode, Mutation mutation);

  // Files that are replaced whole: replacing.cpp. internal.hpp has the contracts.
  InodePtr open_unnamed(const std::string& path, int flags, const StatusChange& status);
  void give_name(const InodePtr& inode);

  // Calls that take open files: files.cpp.
  Status status(const InodePtr& inode);
  std::uint64_t revision(const InodePtr& inode);
  /// With `since`, it first catches up with the log as refresh() does.
  std::uint64_t outside_changes(const InodePtr& inode, std::optional<Instant> since = {});
  std::size_t read(const InodePtr& inode, std::uint64_t offset, std::span<char> buffer,
                   const std::pair<std::uint64_t, std::uint64_t>& ahead);
  [[nodiscard]] std::uint64_t max_ahead_bytes() const { return blocks_.max_ahead_bytes(); }
  void write(const InodePtr& inode, std::uint64_t offset, std::string_view bytes);
  std::uint64_t append(const InodePtr& inode, std::string_view bytes);
  /// Returns a staging chunk for another process to write in. adopt_chunk() then makes the bytes
  /// part of the file.
  std::shared_ptr<Chunk> acquire_chunk(const InodePtr& inode, std::uint64_t offset);
  void adopt_chunk(const InodePtr& inode, const std::shared_ptr<Chunk>& chunk, std::uint64_t offset,
                   std::uint64_t bytes);
  void truncate(const InodePtr& inode, std::uint64_t size);
  void sync(const InodePtr& inode);
  void flush(const InodePtr& inode);
  void release(const InodePtr& inode);

  // File locks: locking.cpp. internal.hpp has the contracts.
  std::optional<internal::OwnedLock> lock(const InodePtr& inode, const internal::OwnedLock& wanted,
                                          internal::Locking how,
                                          const std::function<bool()>& is_interrupted);
  void unlock(const InodePtr& inode, const internal::OwnedLock& span);
  /// Releases a handle's locks without waiting, and returns whether it had any. Other connections
  /// get them after finish_unlocking(), or else a moment later.
  bool drop_locks(const InodePtr& inode, const void* handle);
  void finish_unlocking(const InodePtr& inode);
  [[nodiscard]] std::uint64_t fences() const { return fences_; }

  // Write tokens: write_tokens.cpp. internal.hpp has the contracts.
  std::shared_ptr<void> before_write(const InodePtr& inode, internal::Range range,
                                     const void* handle);
  /// Like before_write(), but returns null where that would ask the store.
  std::shared_ptr<void> permit_for(Inode& inode, internal::Range range, const void* handle);
  void before_read(const InodePtr& inode, internal::Range range, const void* handle);
  void recall_tokens(const InodePtr& inode) { await_return_of_others(inode, whole_file_token()); }
  internal::WriteSharing sharing_of(Inode& inode);

  // Calls for a file that a group shares, under CommitPolicy::on_request: sharing.cpp.
  /// Begins to upload the file's staged writes. Returns how many mutations they make.
  std::size_t seal(const InodePtr& inode);
  /// Waits for the uploads that seal() began.
  void await_sealed(const InodePtr& inode, std::size_t count);
  /// Queues their mutations, but for the bytes in `overwritten`. Returns them whole.
  std::vector<Mutation> queue_sealed(const InodePtr& inode, std::size_t count,
                                     const RangeSet& overwritten);
  /// Queues writes that are already uploaded. With `replace`, they take the place of all mutations
  /// that are not yet shared.
  void queue_writes(std::vector<Mutation> writes, bool replace);
  /// Each rank comes to see the others' mutations, which later ones win over. The next commit must
  /// be this group's.
  void share(checkpoint::Collectives& collectives);
  void commit_all(checkpoint::Collectives& collectives);

  // Commits: fs_session.cpp.
  void commit_all();
  void commit_only_if_unchanged(const std::string& path);
  void refuse_conflicts() { refuses_conflicts_ = true; }

  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] bool is_read_only() const { return options_.read_only; }
  std::optional<QuotaSpace> space() { return quota_.space(); }
  /// Frees all that edits have left, if there is any, and what other nodes may still read too.
  void collect_now();

 private:
  using Lock = std::unique_lock<std::mutex>;

  static constexpr Duration status_cache_timeout = 1s;

  /// One attempt to commit. Even if it has failed, its record may be in the log, or arrive later.
  struct CommitAttempt {
    AppendId id;  ///< Its number is 0 if it has not tried to write a record.
    std::size_t mutations = 0;
    Conflicts conflicts;
    bool has_succeeded = false;
    std::optional<std::uint64_t> guarded_digest;  ///< Guard::digest after this commit.

    static void fields(auto& self, auto& codec) {
      codec(self.id, self.conflicts, self.has_succeeded);
    }
  };

  /// A file that must be unchanged for a commit to succeed.
  struct Guard {
    std::string path;
    std::uint64_t digest = 0;  ///< Of its id and its content. 0 if it is absent.
  };

  /// Of a mutation that has a ticket.
  enum class Outcome : std::uint8_t { accepted, refused, fenced };

  /// A call that changes a name, or the attributes of a path.
  struct PathChange {
    /// Whether the call waits for its commit, so that it can fail or start over after a conflict.
    bool waits = false;
    /// How old a tree will do, for a call that does not wait, and succeeds on it.
    Duration max_age{};
    /// Checks the call against the overlay, and queues at most one mutation, with this ticket.
    std::function<void(std::uint64_t ticket)> step;
    /// Undoes what else `step` has done, before it runs again. It holds no lock.
    std::function<void()> undo = [] {};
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
  [[nodiscard]] bool commits_at_once() const { return options_.commits == CommitPolicy::on_close; }
  void change_path(const PathChange& change);
  void commit();
  void commit_queued();
  /// Calls `attempt`, with `log_mutex_` held and the log adopted, until it returns true.
  void commit_with_retries(const std::function<bool()>& attempt);
  void take_turns(const std::function<bool(bool is_behind)>& attempt);
  void report_conflict(const InodePtr& inode);
  void report_conflicts();
  bool has_dropped_files();
  void collect_if_due();
  bool has_uncommitted_uploads();
  void flush_closed_files();
  void background_flusher(const std::stop_token& stop);
  void start_flusher();
  void log_traffic(const std::stop_token& stop) const;
  void update_gc_pin();

  LockManager::Connection connection_for_locks();
  void change_locks(const std::function<bool(LockTable&)>& change);
  void commit_unlocked(const std::set<std::uint64_t>& files);
  std::uint64_t lock_id_of(const InodePtr& inode);
  void require_unfenced(const Inode& inode) const;
  [[noreturn]] void fail_fenced() const;
  void report_fence();

  [[nodiscard]] WriteToken whole_file_token() const;
  void begin_with_tokens(Inode& inode, bool has_created);
  std::vector<WriteToken> tokens_of(Inode& inode);
  void commit_token_change(const InodePtr& inode, Mutation::Kind kind, const WriteToken& token);
  void await_return_of_others(const InodePtr& inode, const WriteToken& wanted);
  void take_token(const InodePtr& inode, internal::Range range);
  bool is_locked(const Inode& inode, const void* handle);
  void answer_recalls();

  // The caller of these must hold `log_mutex_`.
  void fence();
  void catch_up_with_log();
  void adopt_log();
  bool publish(const std::vector<Mutation>& mutations, CommitAttempt& attempt);
  bool commit_collectively(checkpoint::Collectives& collectives, std::uint64_t fences);
  void resolve_attempts();
  void require_resolved();
  void adopt_commit(const CommitAttempt& attempt);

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
  Mutation mutation_to_create(const Entry& entry, const StatusChange& status);
  std::optional<IndexEntry> require_replaceable(const std::string& path, bool exclusive);
  void add_folders_above(const std::string& path);
  void drop_mutations();
  Status status_at(const IndexEntry& file);
  std::uint32_t links_of_folder(const std::string& key);
  InodePtr inode_at(const IndexEntry& file);
  void register_inode(const InodePtr& inode);
  void unregister_inode(const InodePtr& inode);
  void move(const InodePtr& inode, std::string path);
  void catch_up(Inode& inode);
  void follow_rename(const InodePtr& inode);
  void orphan(const IndexEntry& file, std::uint64_t ticket);
  void unorphan(const InodePtr& inode);
  void forget_if_unused(const InodePtr& inode);
  void queue_token_return(Inode& inode);
  std::vector<InodePtr> inodes_below(const std::string& path);

  void bring_up_to_date(Inode& inode);
  void settle_removal(const InodePtr& inode);
  void prepare_to_write(const InodePtr& inode);
  void upload_appends_below(const InodePtr& inode, std::uint64_t offset);
  void stage_all(const InodePtr& inode, std::uint64_t offset, std::string_view bytes);
  std::uint64_t uncommitted_bytes();
  void wait_for_staging_space();
  void stage(const InodePtr& inode, std::uint64_t offset, const std::function<bool()>& step);
  void send(const InodePtr& inode, std::optional<std::uint64_t> offset);
  void upload(const std::vector<InodePtr>& inodes);
  /// Uploads the staged writes of these files, and queues them as mutations for the next commit.
  void upload_and_queue(const std::vector<InodePtr>& inodes, bool only_pending = false);
  void upload_small_files(const Inode& own);
  void queue_writes_below(const std::string& path);
  std::vector<InodePtr> all_inodes(bool only_pending = false);

  Store& store_;
  const FileSystemOptions options_;
  Context& context_;
  const std::uint64_t id_sequence_;
  Staging staging_;
  BlockCache blocks_;
  GcPin gc_pin_;
  QuotaTracker quota_;

  GroupCommit group_commit_;
  std::mutex small_upload_mutex_;  ///< Taken before Inode::appending.
  /// Taken before the locks below, and held while waiting in the commit queue.
  std::mutex commit_mutex_;
  std::uint64_t uncontended_commits_;
  Duration last_attempt_{};
  Instant turn_lasts_until_ = Instant::min();

  /// Lets threads share one reading of the log, and its failure. Taken before `log_mutex_`.
  std::mutex refresh_mutex_;
  std::exception_ptr refresh_failure_;
  Instant failed_refresh_ = Instant::min();

  std::mutex log_mutex_;  ///< Taken before `mutex_`, and held over store requests.
  Container container_;
  std::atomic<Instant> refreshed_;
  std::atomic<Instant> peeked_ = refreshed_.load();  ///< By refresh_cache().
  std::vector<CommitAttempt> unresolved_;
  std::optional<Guard> guard_;
  std::atomic<bool> refuses_conflicts_ = false;
  std::set<FileId> brought_back_;
  std::uint64_t uncommitted_copies_ = 0;  ///< Out of packs, by attempts that have failed.

  std::mutex mutex_;
  ShardCache& shards_ = container_.shards();
  TreeRef tree_;
  Container adopted_ = container_;  ///< The state of the log that `tree_` comes from.
  /// The number of the last record that has been adopted in full, locks too.
  std::atomic<std::uint64_t> adopted_number_ = 0;
  std::atomic<std::uint64_t> generation_ = 1;
  std::optional<TreeOverlay> overlay_;
  TreeOverlay::Aliases aliases_;
  std::vector<Mutation> mutations_;
  /// How many mutations at the front of `mutations_` are the same on all ranks of a group.
  std::size_t shared_mutations_ = 0;
  std::atomic<std::uint64_t> mutations_committed_ = 0;
  std::map<FileId, int> unreported_;           ///< The errno for each file.
  std::map<std::uint64_t, Outcome> outcomes_;  ///< By ticket, while the call waits.
  std::atomic<std::uint64_t> fences_ = 0;
  bool has_unreported_fence_ = false;
  /// By a folder's key. Nothing if it has too many entries to count.
  std::map<std::string, std::optional<std::uint32_t>> subfolders_;
  std::uint64_t ordinal_ = 0;
  std::multimap<std::string, InodePtr> inodes_;
  std::map<FileId, InodePtr> inodes_by_id_;
  std::vector<InodePtr> orphans_;
  /// Unnamed files that were dropped after an upload, of which no commit has told yet.
  std::atomic<std::uint64_t> discarded_files_ = 0;
  /// Files that count as removed, but do not if the mutation with this ticket is refused.
  std::map<std::uint64_t, InodePtr> tentative_orphans_;

  Uploader uploader_;
  std::atomic<bool> commit_pending_ = false;
  std::atomic<bool> has_contended_tokens_ = false;
  std::once_flag flusher_started_;
  std::unique_ptr<Runtime::Task> flusher_;
  std::unique_ptr<Runtime::Task> traffic_logger_;
  LockManager locks_;
};

}  // namespace railyard::fs
