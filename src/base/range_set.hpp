#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

namespace railyard {

/// A set of byte offsets. Iterating gives its ranges [from, to) in order, as pairs. No range is
/// empty, and no two overlap or touch.
class RangeSet {
 public:
  RangeSet() = default;
  RangeSet(std::uint64_t from, std::uint64_t to) { add(from, to); }

  [[nodiscard]] auto begin() const { return ranges_.begin(); }
  [[nodiscard]] auto end() const { return ranges_.end(); }
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] std::size_t range_count() const { return ranges_.size(); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// Does nothing unless `from` is less than `to`.
  void add(std::uint64_t from, std::uint64_t to) {
    if (from >= to) return;
    auto range = first_reaching(from);
    for (; range != ranges_.end() && range->first <= to; range = ranges_.erase(range)) {
      bytes_ -= range->second - range->first;
      from = std::min(from, range->first);
      to = std::max(to, range->second);
    }
    ranges_.emplace_hint(range, from, to);
    bytes_ += to - from;
  }

  /// The part of this set that lies in [from, to).
  [[nodiscard]] RangeSet within(std::uint64_t from, std::uint64_t to) const {
    RangeSet found;
    for (auto range = first_reaching(from); range != ranges_.end() && range->first < to; ++range)
      found.add(std::max(range->first, from), std::min(range->second, to));
    return found;
  }

  /// The part of this set that is not in `other`.
  [[nodiscard]] RangeSet without(const RangeSet& other) const {
    RangeSet rest;
    for (const auto& [from, to] : ranges_) {
      std::uint64_t next = from;
      for (const auto& [hole_from, hole_to] : other.within(from, to)) {
        rest.add(next, hole_from);
        next = hole_to;
      }
      rest.add(next, to);
    }
    return rest;
  }

 private:
  using Ranges = std::map<std::uint64_t, std::uint64_t>;

  /// The first range that ends at `offset` or later.
  [[nodiscard]] Ranges::const_iterator first_reaching(std::uint64_t offset) const {
    const auto next = ranges_.upper_bound(offset);
    return next != ranges_.begin() && std::prev(next)->second >= offset ? std::prev(next) : next;
  }

  Ranges ranges_;  ///< Maps each start to its end.
  std::uint64_t bytes_ = 0;
};

}  // namespace railyard
