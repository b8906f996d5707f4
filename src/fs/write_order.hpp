#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "base/range_set.hpp"

namespace railyard::fs {

/// Where a write stands among all that the ranks of a group make to one file. The greatest wins.
struct WriteStamp {
  std::uint64_t round = 0;
  std::uint64_t clock = 0;  ///< A logical clock, which orders the writes of one round.
  std::uint32_t rank = 0;
  std::uint64_t batch = 0;

  auto operator<=>(const WriteStamp&) const = default;
  static void fields(auto& self, auto& codec) {
    codec(self.round, self.clock, self.rank, self.batch);
  }
};

struct StampedRange {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  WriteStamp stamp;

  static void fields(auto& self, auto& codec) { codec(self.from, self.to, self.stamp); }
};

/// The winning write of each byte. The result does not depend on the order in which writes are
/// added, so ranks that learn of them in different orders come to agree. Not thread-safe.
class WriteOrder {
 public:
  void add(const StampedRange& write);
  /// Adds the writes, which must not overlap each other, and returns the bytes where they lose.
  RangeSet add(const std::vector<StampedRange>& writes);
  /// The bytes of these writes where a greater stamp has been added.
  [[nodiscard]] RangeSet overwritten(const std::vector<StampedRange>& writes) const;
  /// The winners, in order of offset.
  [[nodiscard]] std::vector<StampedRange> ranges() const;

 private:
  void split_at(std::uint64_t offset);

  std::map<std::uint64_t, StampedRange> winners_;  ///< By `to`. No two overlap.
};

}  // namespace railyard::fs
