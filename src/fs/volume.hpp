#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "checkpoint/peers.hpp"
#include "fs/block_cache.hpp"
#include "fs/draft.hpp"
#include "fs/hold.hpp"
#include "fs/uploader.hpp"

namespace railyard::fs {

/// A file that is open, or has writes to commit.
struct Node {
  Node(std::string where, IndexEntry stored, Staging& staging)
      : path(std::move(where)), content(std::move(stored), staging) {}

  // Under the volume's lock.
  std::string path;
  std::size_t openings = 0;
  std::atomic<std::uint64_t> generation = 0;  ///< Of the tree that it last looked at.
  bool is_removed = false;                    ///< By this process. Its writes are never committed.
  bool is_due = false;                        ///< Its writes go into the next commit.
  bool has_changes = false;                   ///< Edits of it wait for a commit.
  bool is_stale = false;  ///< Another node removed it, and writes have been lost.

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
  Volume(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
         Context& context);
  ~Volume();

  // Names: names.cpp.
  std::optional<IndexEntry> look_up(const std::string& path, Status* status = nullptr);
  std::vector<FolderEntry> list(const std::string& folder, const FolderEntry* after,
                                std::size_t most);
  NodePtr open(const std::string& path, int flags, const StatusChange& if_new);
  void make(const std::string& path, FileType type, std::string_view target,
            const StatusChange& status);
  void remove(const std::string& path, bool folder);
  void rename(const std::string& from, const std::string& to, bool replace);
  /// Of an entry's attributes, or an open file's.
  void restate(const std::string& path, Edit edit);
  void restate(const NodePtr& node, Edit edit);

  // Content: files.cpp.
  Status status(const NodePtr& node);
  std::size_t read(const NodePtr& node, std::uint64_t offset, std::span<char> buffer,
                   const std::pair<std::uint64_t, std::uint64_t>& ahead);
  [[nodiscard]] std::uint64_t most_ahead_bytes() const { return blocks_.most_ahead_bytes(); }
  void write(const NodePtr& node, std::uint64_t offset, std::string_view bytes);
  std::shared_ptr<Chunk> lend(std::uint64_t offset);
  void adopt(const NodePtr& node, std::shared_ptr<Chunk> chunk, std::uint64_t offset,
             std::uint64_t bytes);
  void truncate(const NodePtr& node, std::uint64_t size);
  void sync(const NodePtr& node);
  void flush(const NodePtr& node);
  void release(const NodePtr& node);

  // Commits: volume.cpp.
  void commit_all();
  void commit_all(checkpoint::Peers& peers);

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// A commit that has failed, but whose record may be there, or yet arrive.
  struct Doubt {
    std::uint64_t number = 0;
    ShardRef tree;
    std::size_t edits = 0;
    Conflicts conflicts;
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
  Conflicts publish(const std::vector<Edit>& edits, std::optional<Doubt>& attempt);
  void settle_doubts();
  void adopt_commit(std::size_t edits, const Conflicts& conflicts);
  void tend(const std::stop_token& stop);
  void wake_tender();
  void review_hold();

  // These need the lock.
  Draft& draft();
  IndexEntry require(const std::string& path, std::string_view action);
  void require_room_for(const std::string& path, std::string_view action);
  Edit creation(const std::string& path, FileType type, const StatusChange& status);
  NodePtr node_at(const IndexEntry& file);
  void catch_up(Node& node);
  void orphan(const std::string& path, const IndexEntry& file);
  void forget_if_unused(const NodePtr& node);
  std::vector<NodePtr> nodes_below(const std::string& path);

  void make_room();
  void send(const NodePtr& node, std::uint64_t offset);
  void upload(const std::vector<NodePtr>& nodes);
  /// Uploads their writes, and makes edits of them.
  void push(const std::vector<NodePtr>& nodes);
  std::vector<NodePtr> all_nodes(bool only_due = false);

  Store& store_;
  const FileSystemOptions options_;
  Context& context_;
  const std::uint64_t id_sequence_;
  Staging staging_;
  BlockCache blocks_;
  Hold hold_;

  std::mutex log_mutex_;  ///< Taken before `mutex_`, and held over requests.
  Container container_;
  std::atomic<Instant> refreshed_;
  std::uint64_t hinted_ = 0;
  std::vector<Doubt> doubts_;

  std::mutex mutex_;
  ShardCache shards_;
  ShardRef tree_;
  std::atomic<std::uint64_t> adopted_ = 0;  ///< The record that has that tree.
  std::atomic<std::uint64_t> generation_ = 1;
  std::optional<Draft> draft_;
  Draft::Aliases aliases_;
  std::vector<Edit> edits_;
  std::uint64_t edits_committed_ = 0;
  bool has_lost_writes_ = false;
  std::uint64_t ordinal_ = 0;
  std::multimap<std::string, NodePtr> nodes_;
  std::vector<NodePtr> orphans_;

  Uploader uploader_;
  std::atomic<bool> owes_commit_ = false;
  std::once_flag tending_;
  std::unique_ptr<Runtime::Task> tender_;
};

Attributes attributes_of(const StatusChange& change);

}  // namespace railyard::fs
