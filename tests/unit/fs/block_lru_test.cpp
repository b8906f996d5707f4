#include "fs/block_lru.hpp"

#include <gtest/gtest.h>

#include "base/units.hpp"

namespace railyard::fs {
namespace {

class BlockLrus : public testing::Test {
 protected:
  BlockLru::Found take(const int& owner, std::uint64_t offset, bool needed = true) {
    const Extent blocks{.length = mib,
                        .key = "object",
                        .stored_offset = offset,
                        .stored_bytes = mib,
                        .block_bytes = 64 * kib};
    return table.find_or_insert(&owner, blocks, 4 * mib + 64 * kib, needed);
  }

  const int one = 0;
  const int other = 0;
  BufferPool budget{16 * mib};
  BlockLru table{budget};
};

TEST_F(BlockLrus, ARunServesAnyOfItsBlocksButNoOtherStore) {
  const auto first = take(one, 0);
  EXPECT_EQ(take(one, mib - 64 * kib).entry, first.entry);
  EXPECT_TRUE(take(one, mib).is_new);
  EXPECT_TRUE(take(other, 0).is_new);
  EXPECT_EQ(take(one, 0).entry, first.entry);
}

TEST_F(BlockLrus, ConnectionsShareOneLimitAndTheOldestRunGoes) {
  for (std::uint64_t run = 0; run < 4; ++run) take(one, run * mib);
  take(one, 0);
  take(other, 0);
  EXPECT_FALSE(take(one, 0).is_new);
  EXPECT_TRUE(take(one, mib).is_new);
}

TEST_F(BlockLrus, RunsInUseStayAndOnlyANeededOnePassesTheLimit) {
  std::vector<BlockLru::Found> held(4);
  for (std::uint64_t run = 0; run < held.size(); ++run) held[run] = take(one, run * mib);
  EXPECT_EQ(take(other, 0, false).entry, nullptr);
  EXPECT_TRUE(take(other, 0).is_new);
  EXPECT_EQ(take(one, 0).entry, held[0].entry);
}

TEST_F(BlockLrus, WhatItHoldsIsTakenFromTheBudgetUntilItsOwnerLeaves) {
  const BufferPool::Share reader(budget);
  const std::uint64_t at_first = reader.limit_bytes();
  take(one, 0);
  take(other, 0);
  table.clear(&one);
  EXPECT_LT(reader.limit_bytes(), at_first);
  EXPECT_FALSE(take(other, 0).is_new);
  table.clear(&other);
  EXPECT_EQ(reader.limit_bytes(), at_first);
}

}  // namespace
}  // namespace railyard::fs
