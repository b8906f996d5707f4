#pragma once

#include <map>
#include <optional>
#include <vector>

#include "container/format/lock_table.hpp"
#include "fs/internal.hpp"

namespace railyard::fs {

struct LocalLock {
  LockedRange range;
  internal::LockOwner owner;
};

/// The locks that the users of one connection hold, by the rules of fcntl(2). Not thread-safe.
class LocalLocks {
 public:
  [[nodiscard]] bool empty() const { return by_file_.empty(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// With a `handle`, only the locks that were taken through it count.
  [[nodiscard]] bool is_locked(std::uint64_t file, const void* handle = nullptr) const;
  [[nodiscard]] std::vector<LockedRange> ranges() const;
  [[nodiscard]] std::vector<LockedRange> ranges_of(std::uint64_t file) const;

  /// Whether the owner has some of these bytes locked, but in the other mode.
  [[nodiscard]] bool has_other_mode(const LocalLock& wanted) const;
  /// A lock of another owner that is in the way of `wanted`.
  [[nodiscard]] std::optional<LocalLock> conflict_with(const LocalLock& wanted) const;

  /// Replaces whatever the owner had in the range. Returns the parts that are no longer exclusive.
  std::vector<LockedRange> add(LocalLock lock);
  /// Takes the range out of the owner's locks. Returns the parts that were locked.
  std::vector<LockedRange> remove(const LocalLock& span);
  /// Removes and returns the file's locks that were taken through this handle.
  std::vector<LockedRange> remove_all(std::uint64_t file, const void* handle);

 private:
  std::vector<LocalLock> extract(std::uint64_t file);
  void insert(std::uint64_t file, std::vector<LocalLock> locks);

  std::map<std::uint64_t, std::vector<LocalLock>> by_file_;
  std::size_t size_ = 0;
};

/// The same locked bytes in as few ranges as possible, and in a fixed order.
std::vector<LockedRange> merged(const std::vector<LockedRange>& ranges);

}  // namespace railyard::fs
