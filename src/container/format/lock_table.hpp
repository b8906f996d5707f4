// The file locks of all connections, as a record holds them. fs/lock_manager.cpp has the protocol.
#pragma once

#include <cstdint>
#include <vector>

namespace railyard {

/// Bytes of a file, and whether they are locked against readers too.
struct LockedRange {
  /// Beyond any offset, so that a range covers whatever the file may grow to.
  static constexpr std::uint64_t no_end = ~0ULL;

  std::uint64_t file = 0;  ///< As in Status::id.
  bool is_flock = false;   ///< As in Linux, the locks of flock and of fcntl never meet.
  std::uint64_t from = 0;
  std::uint64_t to = no_end;
  bool is_exclusive = false;

  [[nodiscard]] bool overlaps(const LockedRange& other) const {
    return file == other.file && is_flock == other.is_flock && from < other.to && other.from < to;
  }
  [[nodiscard]] bool conflicts_with(const LockedRange& other) const {
    return overlaps(other) && (is_exclusive || other.is_exclusive);
  }
  [[nodiscard]] bool covers(const LockedRange& other) const {
    return overlaps(other) && from <= other.from && other.to <= to &&
           (is_exclusive || !other.is_exclusive);
  }
  [[nodiscard]] LockedRange whole_file() const { return {file, is_flock, 0, no_end, is_exclusive}; }

  bool operator==(const LockedRange&) const = default;
  static void fields(auto& self, auto& codec) {
    codec(self.file, self.is_flock, self.from, self.to, self.is_exclusive);
  }
};

struct LockEntry {
  enum class State : std::uint8_t {
    held,
    delegated,  ///< The holder grants locks within it by itself, and may be using none.
    wanted
  };

  LockedRange range;
  State state = State::held;
  std::uint64_t since = 0;  ///< For one that is wanted, the record after which it was first listed.

  bool operator==(const LockEntry&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.range, self.state, self.since); }
};

/// A connection that has locks, waits for some, or has had some a moment ago.
struct LockHolder {
  std::uint64_t id = 0;         ///< Random, and new each time that a connection is listed anew.
  std::int64_t timeout_ns = 0;  ///< For how long its heartbeat may stop before it is fenced.
  std::vector<LockEntry> entries;

  bool operator==(const LockHolder&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.id, self.timeout_ns, self.entries); }
};

using LockTable = std::vector<LockHolder>;

}  // namespace railyard
