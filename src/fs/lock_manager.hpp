#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <set>

#include "cluster/heartbeat.hpp"
#include "fs/holder_monitor.hpp"
#include "fs/local_locks.hpp"

namespace railyard::fs {

/// The file locks of one connection, which hold against all other connections to the container.
/// Thread-safe.
class LockManager {
 public:
  /// What the manager needs of its connection, which must also call observe().
  struct Connection {
    /// Catches up with the log.
    std::function<void()> refresh;
    /// Appends a record with the changed table, unless the change returns false. It is called again
    /// each time that another writer appends first.
    std::function<void(const std::function<bool(LockTable&)>&)> append;
    /// Commits the writes to these files.
    std::function<void(const std::set<std::uint64_t>&)> commit;
  };

  /// With `is_read_only` it writes nothing, and its locks hold only among its own users.
  LockManager(Store& store, const Context& context, Duration timeout, bool is_read_only,
              Connection connection);

  struct Caller {
    /// Called when the log has been read and nothing is in the way. If it throws, no lock changes.
    std::function<void()> before_grant;
    /// May be empty. Once it returns true, the call throws EINTR.
    std::function<bool()> is_interrupted;
  };

  /// Takes the lock as `how` says. Returns a lock that is in the way, if it has not taken it.
  std::optional<LocalLock> acquire(const LocalLock& wanted, internal::Locking how,
                                   const Caller& caller);

  /// These release locks for this connection's other users, and return whether there were any.
  /// Other connections get them after finish_releases().
  bool release(const LocalLock& span);
  bool release_all(std::uint64_t file, const void* handle);
  /// Commits the files of the locks released or downgraded so far, and then gives those up. If it
  /// fails or is not called, that is done in the background.
  void finish_releases();

  /// If this connection relies on locks: its id in the table, for whoever commits on its behalf.
  [[nodiscard]] std::optional<std::uint64_t> id_relied_on() const;
  [[nodiscard]] bool is_locked(std::uint64_t file, const void* handle = nullptr) const;
  /// Whether the owner has some of these bytes locked, but in the other mode.
  [[nodiscard]] bool has_other_mode(const LocalLock& wanted) const;

  /// Takes the table of each newer record that the connection adopts, before anything is committed
  /// on top of it. Returns true if the connection has been fenced: it has lost locks that it used.
  [[nodiscard]] bool observe(const LockTable& table, std::uint64_t record);

  /// Gives up all locks at once, and commits nothing. The table follows in the background.
  void forfeit();
  /// Leaves the table unless a lock is in use, so that nobody has to wait for this process.
  void leave_if_idle();
  /// Ends the work in the background, and leaves the table without committing anything.
  void close();

 private:
  /// A call of acquire() that is under way, and what the table says of it.
  struct Request {
    LockedRange range;
    std::optional<LockEntry::State> listed_as;
    std::uint64_t since = 0;
  };
  struct Delegation {
    LockedRange range;
    Instant used;
  };
  struct Blocker {
    LockHolder holder;  ///< Without its entries.
    LockEntry entry;
  };
  using Guard = std::unique_lock<std::mutex>;

  std::optional<LocalLock> negotiate(Request& request, const LocalLock& wanted,
                                     internal::Locking how, const Caller& caller);
  void claim(Request& request, bool yields);
  void list_as_wanted(Request& request);
  std::optional<Blocker> examine(const std::vector<Blocker>& blockers, std::size_t holders);
  void fence(const std::set<std::uint64_t>& holders);
  void join();
  void publish(const std::function<bool(LockTable&)>& change);
  void publish_changes();
  void remove_heartbeats(const std::set<std::uint64_t>& holders);
  void tend();

  // The caller of these must hold `mutex_`.
  [[nodiscard]] std::vector<Blocker> blockers_of(const Request& request, bool yields) const;
  [[nodiscard]] std::vector<Blocker> conflicts_with(const LockedRange& range,
                                                    std::uint64_t asker) const;
  [[nodiscard]] bool is_covered(const Request& request) const;
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] std::vector<LockEntry> own_entries() const;
  void grant(const LocalLock& lock);
  void add_delegation(const LockedRange& range);
  void note_contention(const LockedRange& range);
  bool note_released(const std::vector<LockedRange>& ranges);
  void retire();

  Store& store_;
  const Context& context_;
  const Duration timeout_;
  const bool is_read_only_;
  const Connection connection_;
  HolderMonitor monitor_;

  /// Held while the table is changed. Taken before the connection's locks.
  std::mutex publishing_;
  /// Held while the heartbeat is written. Taken before `mutex_`.
  std::mutex beating_;

  /// Guards the rest. Never held over a request, nor while any lock of the connection is taken.
  mutable std::mutex mutex_;
  std::condition_variable unlocked_;
  LockTable table_;
  std::uint64_t record_ = 0;
  std::uint64_t id_ = 0;  ///< 0 while this connection need not be listed.
  bool is_listed_ = false;
  std::set<std::uint64_t> retired_ids_;
  LocalLocks local_;
  /// Locks that stay in the table until their files are committed, by the number of their release.
  std::multimap<std::uint64_t, LockedRange> released_;
  std::uint64_t releases_ = 0;
  std::list<Request*> requests_;
  std::vector<Delegation> delegations_;
  std::map<std::pair<std::uint64_t, bool>, Instant> contended_;
  /// A lock has been in use since the log last showed that this connection had not been fenced.
  bool relies_on_locks_ = false;
  std::uint64_t grants_ = 0;
  Instant active_at_;
  Instant swept_at_;
  std::optional<Instant> unreadable_since_;  ///< Of the log, while reading it fails.

  std::once_flag started_;
  std::optional<Heartbeat> heartbeat_;
  std::optional<Heartbeat> tender_;
};

}  // namespace railyard::fs
