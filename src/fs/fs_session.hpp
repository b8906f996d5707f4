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

/// A file that is open, or has writes to commit.
struct Node {
  Node(std::string where, IndexEntry stored, Staging& staging)
      : first_id(stored.id), path(std::move(where)), content(std::move(stored), staging) {}

  const FileId first_id;

  // Under the volume's lock.
  std::string path;
  std::size_t openings = 0;
  std::atomic<std::uint64_t> generation = 0;  ///< Of the tree that it last looked at.
  bool is_removed = false;                    ///< By this process. Its writes are never committed.
  std::atomic<bool> is_due = false;           ///< Its writes go into the next commit.
  std::uint64_t flushes = 0;
  std::uint64_t last_edit = 0;  ///< Its number among all the volume's, from 1.
  int conflict = 0;             ///< The errno for a commit that met another node's change.

  std::mutex mutex;  ///< Taken after the volume's, and never held over a request.
  Content content;
  std::mutex appending;
};
using NodePtr = std::shared_ptr<Node>;

/// One connection to a container: the newest tree that it knows, the edits that wait for a commit,
/// and the open files. Paths are clean, and have no slash at either end. Thread-safe.
///
/// Names and attributes become edits at once. A file's content does only when the file is closed,
/// synced or renamed, so that one file's commit never publishes half of another's rewriting.
class Volume {
 public:
  /// `before_creating` is called if there is no container and one is to be made, and may throw.
  Volume(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
         Context& context, const std::function<void()>& before_creating = {});
  ~Volume();

  // Names: names.cpp.
  std::optional<IndexEntry> look_up(const std::string& path, Status* status = nullptr);
  std::vector<FolderEntry> list(const std::string& folder, const FolderEntry* after,
                                std::size_t most);
  /// A forked child gives the id of the file that its parent may have yet to commit.
  NodePtr open(const std::string& path, int flags, const StatusChange& if_new,
               std::optional<FileId> id_if_new = {});
  void make(const std::string& path, FileType type, std::string_view target,
            const StatusChange& status);
  void remove(const std::string& path, bool folder);
  void rename(const std::string& from, const std::string& to, bool replace);
  /// Of an entry's attributes, or an open file's.
  void restate(const std::string& path, Edit edit);
  void restate(const NodePtr& node, Edit edit);

  // Content: files.cpp.
  Status status(const NodePtr& node);
  std::uint64_t revision(const NodePtr& node);
  std::size_t read(const NodePtr& node, std::uint64_t offset, std::span<char> buffer,
                   const std::pair<std::uint64_t, std::uint64_t>& ahead);
  [[nodiscard]] std::uint64_t most_ahead_bytes() const { return blocks_.most_ahead_bytes(); }
  void write(const NodePtr& node, std::uint64_t offset, std::string_view bytes);
  std::shared_ptr<Chunk> lend(const NodePtr& node, std::uint64_t offset);
  void adopt(const NodePtr& node, const std::shared_ptr<Chunk>& chunk, std::uint64_t offset,
             std::uint64_t bytes);
  void truncate(const NodePtr& node, std::uint64_t size);
  void sync(const NodePtr& node);
  void flush(const NodePtr& node);
  void release(const NodePtr& node);

  // Ahead of a group's commit: sharing.cpp.
  void withdraw(const NodePtr& node, std::span<const internal::Range> ranges);
  void share(checkpoint::Peers& peers);

  // Commits: volume.cpp.
  void commit_all();
  void commit_all(checkpoint::Peers& peers);

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// An attempt to commit. If it has failed, its record may yet be there, or arrive.
  struct Attempt {
    std::uint64_t number = 0;  ///< 0 if it never came to a record.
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
  /// Runs a step under the lock, and again on the newest tree if the one in hand has expired.
  void on_draft(const std::function<void()>& step);
  void add(Edit edit);
  void finish_change();
  void commit();
  void take_turns(const std::function<void()>& get_ready, const std::function<bool()>& attempt);
  void report_conflicts();
  bool has_dropped_files();
  void free_what_has_expired();
  void tend(const std::stop_token& stop);
  void wake_tender();
  void review_hold();

  // These need the log's lock.
  void catch_up_with_log();
  bool publish(const std::vector<Edit>& edits, Attempt& attempt);
  bool commit_together(checkpoint::Peers& peers);
  void settle_attempts();
  void require_settled();
  void adopt_commit(std::size_t edits, const Conflicts& conflicts);

  // These need the lock.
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
  /// Uploads their writes, and makes edits of them.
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

  std::mutex commit_mutex_;  ///< Taken first, and held while others have their turns.
  std::uint64_t quiet_commits_;
  Duration last_attempt_{};

  std::mutex log_mutex_;  ///< Taken before `mutex_`, and held over requests.
  Container container_;
  std::atomic<Instant> refreshed_;
  std::vector<Attempt> unsettled_;

  std::mutex mutex_;
  ShardCache shards_;
  ShardRef tree_;
  std::atomic<std::uint64_t> adopted_ = 0;  ///< The record that has that tree.
  std::atomic<std::uint64_t> generation_ = 1;
  std::optional<Draft> draft_;
  Draft::Aliases aliases_;
  std::vector<Edit> edits_;
  std::size_t shared_edits_ = 0;  ///< The first so many are the same on all ranks of a group.
  std::uint64_t edits_committed_ = 0;
  std::map<FileId, int> unreported_;  ///< Conflicts, with their errno.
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
