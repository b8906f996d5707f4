#include "fs/local_locks.hpp"

#include <algorithm>

#include "base/range_set.hpp"

namespace railyard::fs {

bool LocalLocks::is_locked(std::uint64_t file, const void* handle) const {
  const auto locks = by_file_.find(file);
  return locks != by_file_.end() && std::ranges::any_of(locks->second, [&](const LocalLock& lock) {
           return handle == nullptr || lock.owner.handle == handle;
         });
}

std::vector<LockedRange> LocalLocks::ranges() const {
  std::vector<LockedRange> all;
  for (const auto& [file, locks] : by_file_)
    std::ranges::transform(locks, std::back_inserter(all), &LocalLock::range);
  return all;
}

std::vector<LockedRange> LocalLocks::ranges_of(std::uint64_t file) const {
  std::vector<LockedRange> all;
  if (const auto locks = by_file_.find(file); locks != by_file_.end())
    std::ranges::transform(locks->second, std::back_inserter(all), &LocalLock::range);
  return all;
}

bool LocalLocks::has_other_mode(const LocalLock& wanted) const {
  const auto locks = by_file_.find(wanted.range.file);
  return locks != by_file_.end() && std::ranges::any_of(locks->second, [&](const LocalLock& held) {
           return held.owner.id == wanted.owner.id && held.range.overlaps(wanted.range) &&
                  held.range.is_exclusive != wanted.range.is_exclusive;
         });
}

std::optional<LocalLock> LocalLocks::conflict_with(const LocalLock& wanted) const {
  const auto locks = by_file_.find(wanted.range.file);
  if (locks == by_file_.end()) return std::nullopt;
  const auto found = std::ranges::find_if(locks->second, [&](const LocalLock& held) {
    return held.owner.id != wanted.owner.id && held.range.conflicts_with(wanted.range);
  });
  return found != locks->second.end() ? std::optional(*found) : std::nullopt;
}

std::vector<LocalLock> LocalLocks::extract(std::uint64_t file) {
  auto node = by_file_.extract(file);
  if (!node) return {};
  size_ -= node.mapped().size();
  return std::move(node.mapped());
}

void LocalLocks::insert(std::uint64_t file, std::vector<LocalLock> locks) {
  size_ += locks.size();
  if (!locks.empty()) by_file_[file] = std::move(locks);
}

std::vector<LockedRange> LocalLocks::add(LocalLock lock) {
  LockedRange& range = lock.range;
  std::vector<LockedRange> downgraded = remove(lock);
  std::erase_if(downgraded,
                [&](const LockedRange& old) { return range.is_exclusive || !old.is_exclusive; });
  std::vector<LocalLock> locks = extract(range.file);
  std::erase_if(locks, [&](const LocalLock& held) {
    if (held.owner != lock.owner || held.range.whole_file() != range.whole_file() ||
        (held.range.to != range.from && held.range.from != range.to))
      return false;
    range.from = std::min(range.from, held.range.from);
    range.to = std::max(range.to, held.range.to);
    return true;
  });
  locks.push_back(lock);
  insert(range.file, std::move(locks));
  return downgraded;
}

std::vector<LockedRange> LocalLocks::remove(const LocalLock& span) {
  std::vector<LockedRange> removed;
  std::vector<LocalLock> kept;
  for (const LocalLock& held : extract(span.range.file)) {
    if (held.owner.id != span.owner.id || !held.range.overlaps(span.range)) {
      kept.push_back(held);
      continue;
    }
    LockedRange& cut = removed.emplace_back(held.range);
    cut.from = std::max(cut.from, span.range.from);
    cut.to = std::min(cut.to, span.range.to);
    if (held.range.from < cut.from) kept.emplace_back(held).range.to = cut.from;
    if (cut.to < held.range.to) kept.emplace_back(held).range.from = cut.to;
  }
  insert(span.range.file, std::move(kept));
  return removed;
}

std::vector<LockedRange> LocalLocks::remove_all(std::uint64_t file, const void* handle) {
  std::vector<LockedRange> removed;
  std::vector<LocalLock> kept;
  for (const LocalLock& held : extract(file))
    held.owner.handle == handle ? removed.push_back(held.range) : kept.push_back(held);
  insert(file, std::move(kept));
  return removed;
}

std::vector<LockedRange> merged(const std::vector<LockedRange>& ranges) {
  struct Bytes {
    RangeSet exclusive;
    RangeSet shared;
  };
  std::map<std::pair<std::uint64_t, bool>, Bytes> files;
  for (const LockedRange& range : ranges) {
    Bytes& bytes = files[{range.file, range.is_flock}];
    (range.is_exclusive ? bytes.exclusive : bytes.shared).add(range.from, range.to);
  }
  std::vector<LockedRange> all;
  for (const auto& [key, bytes] : files) {
    for (const auto& [from, to] : bytes.exclusive)
      all.push_back({key.first, key.second, from, to, true});
    for (const auto& [from, to] : bytes.shared.without(bytes.exclusive))
      all.push_back({key.first, key.second, from, to, false});
  }
  return all;
}

}  // namespace railyard::fs
