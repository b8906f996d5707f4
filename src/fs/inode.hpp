#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/range_set.hpp"
#include "fs/file_data.hpp"
#include "fs/gc_pin.hpp"

namespace railyard::fs {

/// A mutex of which a thread may hold thousands. ThreadSanitizer allows it 64 of std::mutex.
class BulkMutex {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    unlocked_.wait(lock, [&] { return !is_locked_; });
    is_locked_ = true;
  }
  void unlock() {
    const std::lock_guard lock(mutex_);
    is_locked_ = false;
    unlocked_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable unlocked_;
  bool is_locked_ = false;
};

/// What a session knows of its write tokens for one file.
struct OwnTokens {
  RangeSet granted;         ///< Writes here may be held back. Empty while they are being returned.
  bool are_listed = false;  ///< The tree, or a queued mutation, may have one.
  bool are_returning = false;
  std::uint64_t returns = 0;
  Instant taken_at;
  Instant looked_at;          ///< When the log was last read for a recall.
  bool is_contended = false;  ///< Another connection has had one, or has wanted one.
  /// The tokens that others have or want, as last seen, and the takes since that changed.
  std::vector<WriteToken> of_others;
  std::size_t lone_takes = 0;
  /// Each write that is under way has a copy.
  std::shared_ptr<void> permit = std::make_shared<char>();

  void begin_return() {
    granted = {};
    are_returning = are_listed;
  }
};

/// The in-memory state of a file that is open, or has writes to commit.
struct Inode {
  Inode(std::string where, IndexEntry stored, Staging& staging)
      : first_id(stored.id),
        is_edited(stored.is_edited()),
        path(std::move(where)),
        data(std::move(stored), staging) {}

  const FileId first_id;
  std::atomic<bool> is_edited;

  // Changed only under FsSession::mutex_.
  std::string path;  ///< Any one of the file's names.
  std::size_t open_count = 0;
  /// The FsSession::generation_ at which `data` was last rebased.
  std::atomic<std::uint64_t> generation = 0;
  /// Removed through this session. Its writes are never committed.
  std::atomic<bool> is_removed = false;
  /// Another node has removed it, or moved it away from `path`.
  std::atomic<bool> is_missing = false;
  /// The session has lost a lock since the file was opened. It also counts as removed.
  std::atomic<bool> is_fenced = false;
  /// It is locked in a read-only session, and so is not rebased.
  bool has_fixed_view = false;
  /// The Status::id that its locks have. 0 until the first is taken.
  std::uint64_t lock_id = 0;
  /// The file has been closed or flushed, so its writes go into the next commit.
  std::atomic<bool> commit_pending = false;
  std::uint64_t flushes = 0;
  /// The numbers of the file's last mutation, and of the one that creates it if the call waits for
  /// that. They count from 1 over the whole session.
  std::uint64_t last_mutation = 0;
  std::uint64_t creation = 0;
  /// Set if a commit of this file conflicted with another node's change.
  int conflict = 0;
  /// Set for a file that is yet to take `path`, in replacing.cpp. It also counts as removed.
  struct Unnamed {
    StatusChange status;
    bool exclusive = false;
  };
  std::optional<Unnamed> unnamed;

  /// Held during an append, and while the file's writes are queued, so that no commit takes a part
  /// of an append. Taken before the session's locks, and for several files in the order of their
  /// address.
  BulkMutex appending;

  /// Guards the rest. Taken after FsSession::mutex_, and never held over a store request.
  std::mutex mutex;
  FileData data;
  /// Of all that the file uploads until its writes are next queued, so that the pin need name only
  /// one epoch for it, however long that takes.
  EpochLease epoch;
  OwnTokens tokens;
};
using InodePtr = std::shared_ptr<Inode>;

}  // namespace railyard::fs
