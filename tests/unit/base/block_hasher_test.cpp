#include "base/block_hasher.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "support/content.hpp"

namespace railyard {
namespace {

TEST(BlockHasher, PiecesInAnyOrderGiveTheBlocksHash) {
  for (const std::size_t size : {3, 4096, 4097, 1 << 20}) {
    const std::string block = noise(size, size);
    const std::array<std::size_t, 4> cuts{0, size / 3, size - 1, size};
    std::array<std::size_t, 3> order{0, 1, 2};
    do {
      BlockHasher hasher(size);
      for (const std::size_t piece : order) {
        EXPECT_EQ(hasher.add(cuts[piece], block.substr(cuts[piece], cuts[piece + 1] - cuts[piece])),
                  piece == order.back());
      }
      EXPECT_TRUE(hasher.value() == block_hash(block)) << size;
    } while (std::ranges::next_permutation(order).found);
  }
}

}  // namespace
}  // namespace railyard
