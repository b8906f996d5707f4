#include "base/range_set.hpp"

#include <gtest/gtest.h>

#include <bitset>
#include <random>
#include <utility>
#include <vector>

namespace railyard {
namespace {

constexpr std::uint64_t modelled_bytes = 64;
using OffsetBits = std::bitset<modelled_bytes>;

OffsetBits bits_between(std::uint64_t from, std::uint64_t to) {
  OffsetBits bits;
  for (std::uint64_t offset = from; offset < to; ++offset) bits.set(offset);
  return bits;
}

void expect_same_offsets(const RangeSet& set, const OffsetBits& model) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> runs;
  for (std::uint64_t offset = 0; offset < modelled_bytes; ++offset) {
    if (!model[offset]) continue;
    if (runs.empty() || runs.back().second != offset) runs.emplace_back(offset, offset);
    ++runs.back().second;
  }
  EXPECT_EQ(decltype(runs)(set.begin(), set.end()), runs);
  EXPECT_EQ(set.range_count(), runs.size());
  EXPECT_EQ(set.bytes(), model.count());
  EXPECT_EQ(set.empty(), model.none());
}

TEST(RangeSet, AgreesWithOneBitForEachByte) {
  for (std::uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    RangeSet sets[2];
    OffsetBits models[2];
    for (int step = 0; step < 24; ++step) {
      const int own = step % 2;
      const std::uint64_t from = random() % modelled_bytes;
      const std::uint64_t to = std::min(modelled_bytes, from + random() % (2 + seed % 16));
      sets[own].add(from, to);
      models[own] |= bits_between(from, to);
      expect_same_offsets(sets[own], models[own]);
      expect_same_offsets(sets[own].without(sets[1 - own]), models[own] & ~models[1 - own]);

      // These bounds may be equal, or in the wrong order.
      const std::uint64_t low = random() % (modelled_bytes + 1);
      const std::uint64_t high = random() % (modelled_bytes + 1);
      expect_same_offsets(RangeSet(low, high), bits_between(low, high));
      expect_same_offsets(sets[own].within(low, high), models[own] & bits_between(low, high));
    }
  }
}

}  // namespace
}  // namespace railyard
