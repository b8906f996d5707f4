#include "fs/write_order.hpp"

#include <algorithm>
#include <utility>

namespace railyard::fs {

void WriteOrder::split_at(std::uint64_t offset) {
  const auto range = winners_.upper_bound(offset);
  if (range == winners_.end() || range->second.from >= offset) return;
  const std::uint64_t from = std::exchange(range->second.from, offset);
  winners_.emplace_hint(range, offset, StampedRange{from, offset, range->second.stamp});
}

void WriteOrder::add(const StampedRange& write) {
  split_at(write.from);
  split_at(write.to);
  auto next = winners_.upper_bound(write.from);
  for (std::uint64_t from = write.from; from < write.to;) {
    while (next != winners_.end() && next->first <= write.to && next->second.stamp <= write.stamp)
      next = winners_.erase(next);
    const bool is_last = next == winners_.end() || next->first > write.to;
    const std::uint64_t to = is_last ? write.to : next->second.from;
    if (from < to) {
      // Joined to the range before it, so that a file written in sequence stays one range.
      const auto before = winners_.find(from);
      if (before != winners_.end() && before->second.stamp == write.stamp) {
        from = before->second.from;
        winners_.erase(before);
      }
      winners_.emplace_hint(next, to, StampedRange{from, to, write.stamp});
    }
    from = is_last ? write.to : (next++)->first;
  }
}

RangeSet WriteOrder::add(const std::vector<StampedRange>& writes) {
  for (const StampedRange& write : writes) add(write);
  return overwritten(writes);
}

RangeSet WriteOrder::overwritten(const std::vector<StampedRange>& writes) const {
  RangeSet lost;
  for (const StampedRange& write : writes) {
    for (auto range = winners_.upper_bound(write.from);
         range != winners_.end() && range->second.from < write.to; ++range) {
      if (range->second.stamp > write.stamp)
        lost.add(std::max(range->second.from, write.from), std::min(range->first, write.to));
    }
  }
  return lost;
}

std::vector<StampedRange> WriteOrder::ranges() const {
  std::vector<StampedRange> all;
  all.reserve(winners_.size());
  for (const auto& [to, range] : winners_) all.push_back(range);
  return all;
}

}  // namespace railyard::fs
