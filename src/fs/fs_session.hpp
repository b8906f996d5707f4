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
struct Node {
  Node(std::string where, IndexEntry stored, Staging& staging)
      : first_id(stored.id), path(std::move(where)), content(std::move(stored), staging) {}

  const FileId first_id;

  // Guarded by FsSession::mutex_.
  std::string path;
  std::size_t openings = 0;
  /// The FsSession::generation_ at which `data` was last rebased.
  std::atomic<std::uint64_t> generation = 0;
  /// Removed through this session. Its writes are never committed.
  bool is_removed = false;
  /// The file has been closed or flushed, so its writes go into the next commit.
  std::atomic<bool> is_due = false;
  std::uint64_t flushes = 0;
  /// The number of the file's last mutation, counted from 1 over the whole session.
  std::uint64_t last_edit = 0;
  /// Set if a commit of this file conflicted with another node's change.
  int conflict = 0;

  /// Guards `data`. Taken after FsSession::mutex_, and never held over a store request.
  std::mutex mutex;
  Content content;
  std::mutex appending;
};
using NodePtr = std::shared_ptr<Node>;

/// One connection to a container: the newest tree that it knows, the mutations that wait for a
/// commit, and the open files. Paths are normalized, and have no slash at either end. Thread-safe.
///
/// A change of names or attributes becomes a mutation at once. A file's writes do so only when the
/// file is closed, synced or renamed, so that committing one file never publishes another that is
/// half rewritten.
class Volume {
 public:
  /// `before_creating` is called if there is no container and one is to be made, and may throw.
  Volume(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
         Context& context, const std::function<void()>& before_creating = {});
  ~Volume();

  // Calls that take paths: names.cpp.
  std::optional<IndexEntry> look_up(const std::string& path, Status* status = nullptr);
  std::vector<FolderEntry> list(const std::string& folder, const FolderEntry* after,
                                std::size_t most);
  /// `id_if_new` is for a forked child, which passes the id of a file that its parent has created
  /// and may not have committed yet.
  NodePtr open(const std::string& path, int flags, const StatusChange& if_new,
               std::optional<FileId> id_if_new = {});
  void make(const std::string& path, FileType type, std::string_view target,
            const StatusChange& status);
  void remove(const std::string& path, bool folder);
  void rename(const std::string& from, const std::string& to, bool replace);
  /// Applies a setattr, setxattr or removexattr mutation to a path, or to an open file.
  void restate(const std::string& path, Edit edit);
  void restate(const NodePtr& node, Edit edit);

  // Calls that take open files: files.cpp.
  Status status(const NodePtr& node);
  std::uint64_t revision(const NodePtr& node);
  std::size_t read(const NodePtr& node, std::uint64_t offset, std::span<char> buffer,
                   const std::pair<std::uint64_t, std::uint64_t>& ahead);
  [[nodiscard]] std::uint64_t most_ahead_bytes() const { return blocks_.most_ahead_bytes(); }
  void write(const NodePtr& node, std::uint64_t offset, std::string_view bytes);
  /// Returns a staging chunk for another process to write in. adopt_chunk() then makes the bytes
  /// part of the file.
  std::shared_ptr<Chunk> lend(const NodePtr& node, std::uint64_t offset);
  void adopt(const NodePtr& node, const std::shared_ptr<Chunk>& chunk, std::uint64_t offset,
             std::uint64_t bytes);
  void truncate(const NodePtr& node, std::uint64_t size);
  void sync(const NodePtr& node);
  void flush(const NodePtr& node);
  void release(const NodePtr& node);

  // Calls that come before a collective commit: sharing.cpp. internal.hpp has the contracts.
  void withdraw(const NodePtr& node, std::span<const internal::Range> ranges);
  void share(checkpoint::Peers& peers);

  // Commits: fs_session.cpp.
  void commit_all();
  void commit_all(checkpoint::Peers& peers);

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// One attempt to commit. Even if it has failed, its record may be in the log, or arrive later.
  struct Attempt {
    std::uint64_t number = 0;  ///< The record that it wrote or tried to write, or 0.
    ShardRef tree;
    std::size_t edits = 0;
    Conflicts conflicts;
    bool has_succeeded = false;

    static void fields(auto& self, auto& codec) {
      codec(self.number, self.tree, self.conflicts, self.has_succeeded);
    }
  };

  [[nodiscard]] std::int64_t now_ns() const { return context_.runtime.wall_time_ns(); }
  void require_writable(std::string_view action, std::string_view path) const;

  /// Catches up with the log, unless that has been done since `since`.
  void refresh(Instant since);
  /// Runs `step` under `mutex_`. If the step finds damage, the tree in hand may have been garbage
  /// collected, so the step is run again if there is a newer tree.
  void on_draft(const std::function<void()>& step);
  void add(Edit edit);
  /// Commits now if the policy is on_close.
  void finish_change();
  void commit();
  void take_turns(const std::function<void()>& get_ready, const std::function<bool()>& attempt);
  void report_conflicts();
  bool has_dropped_files();
  void free_what_has_expired();
  void tend(const std::stop_token& stop);
  void wake_tender();
  void review_hold();

  // The caller of these must hold `log_mutex_`.
  void catch_up_with_log();
  bool publish(const std::vector<Edit>& edits, Attempt& attempt);
  bool commit_together(checkpoint::Peers& peers);
  void settle_attempts();
  void require_settled();
  void adopt_commit(std::size_t edits, const Conflicts& conflicts);

  // The caller of these must hold `mutex_`.
  [[nodiscard]] std::uint64_t last_edit() const { return edits_committed_ + edits_.size(); }
  [[nodiscard]] bool has_edits(const Node& node) const { return node.last_edit > edits_committed_; }
  [[nodiscard]] FileId true_id(FileId id) const;
  Draft& draft();
  IndexEntry require(const std::string& path, std::string_view action);
  void require_room_for(const std::string& path, std::string_view action);
  Edit creation(const std::string& path, FileType type, const StatusChange& status);
  NodePtr node_at(const IndexEntry& file);
  void enlist(const NodePtr& node);
  void unlist(const NodePtr& node);
  void move(const NodePtr& node, std::string path);
  void catch_up(Node& node);
  void orphan(const IndexEntry& file);
  void forget_if_unused(const NodePtr& node);
  std::vector<NodePtr> nodes_below(const std::string& path);

  void bring_up_to_date(Node& node);
  void keep_closed_state(const NodePtr& node);
  std::uint64_t uncommitted_bytes();
  void make_room();
  void stage(const NodePtr& node, std::uint64_t offset, const std::function<bool()>& step);
  void send(const NodePtr& node, std::uint64_t offset);
  void upload(const std::vector<NodePtr>& nodes);
  /// Uploads the staged writes of these files, and queues them as mutations for the next commit.
  void push(const std::vector<NodePtr>& nodes, bool only_due = false);
  std::vector<NodePtr> all_nodes(bool only_due = false);

  Store& store_;
  const FileSystemOptions options_;
  Context& context_;
  const std::uint64_t id_sequence_;
  Staging staging_;
  BlockCache blocks_;
  Witness witness_;
  Hold hold_;
  Allowance allowance_;

  /// Taken before the other locks, and held while waiting in the commit queue.
  std::mutex commit_mutex_;
  std::uint64_t quiet_commits_;
  Duration last_attempt_{};

  std::mutex log_mutex_;  ///< Taken before `mutex_`, and held over store requests.
  Container container_;
  std::atomic<Instant> refreshed_;
  std::vector<Attempt> unsettled_;

  std::mutex mutex_;
  ShardCache shards_;
  ShardRef tree_;
  /// The number of the log record that `tree_` comes from.
  std::atomic<std::uint64_t> adopted_ = 0;
  std::atomic<std::uint64_t> generation_ = 1;
  std::optional<Draft> draft_;
  Draft::Aliases aliases_;
  std::vector<Edit> edits_;
  /// How many mutations at the front of `mutations_` are the same on all ranks of a group.
  std::size_t shared_edits_ = 0;
  std::uint64_t edits_committed_ = 0;
  std::map<FileId, int> unreported_;  ///< The errno for each file.
  std::uint64_t ordinal_ = 0;
  std::multimap<std::string, NodePtr> nodes_;
  std::map<FileId, NodePtr> nodes_by_id_;
  std::vector<NodePtr> orphans_;

  Uploader uploader_;
  std::atomic<bool> owes_commit_ = false;
  std::once_flag tending_;
  std::unique_ptr<Runtime::Task> tender_;
};

Attributes attributes_of(const StatusChange& change);

}  // namespace railyard::fs
