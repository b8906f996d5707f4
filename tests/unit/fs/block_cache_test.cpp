#include "fs/block_cache.hpp"

#include <gtest/gtest.h>

#include <latch>

#include "base/checksum.hpp"
#include "data/extents.hpp"
#include "support/memory_store.hpp"
#include "support/no_threads.hpp"
#include "support/worker.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint32_t block = 64 * kib;

/// A cache with room for four pieces, over a store of its own with one object of eight.
struct Cached {
  explicit Cached(std::uint64_t seed = 1) : bytes(Content::computed(8 * mib, seed).bytes()) {
    store.set("object", Content(bytes));
    whole.block_bytes = block;
    for (std::uint64_t at = 0; at < bytes.size(); at += block)
      whole.checksums.push_back(crc32c(std::string_view(bytes).substr(at, block)));
  }

  /// Returns how many requests were made meanwhile. By default it stops short of a piece's end.
  std::uint64_t read(std::uint64_t offset, std::uint64_t size = mib - 1) {
    const std::uint64_t before = requests();
    std::string buffer(size, '\0');
    cache.read(slice_extents({whole}, offset, offset + size), offset, buffer);
    EXPECT_TRUE(buffer == bytes.substr(offset, size));
    return requests() - before;
  }
  [[nodiscard]] std::uint64_t requests() const {
    return worker.source.traffic(StoreRequest::Verb::read).requests;
  }

  std::string bytes;
  Extent whole = Extent::of_plain(0, "object", {.size = 8 * mib});
  MemoryStore store{{.concurrency = 8}};
  Worker worker{system_runtime(), store, store, 0s};
  BlockCache cache{worker.source, 4 * mib + block, worker.context};
};

class BlockCacheThreads : public testing::Test {
 protected:
  void SetUp() override { executor->buffers().set_budget(16 * mib); }
  void TearDown() override { executor->buffers().set_budget(budget_before); }

  Executor::Lease executor;
  std::uint64_t budget_before = executor->buffers().budget_bytes();
  Cached one;
};

TEST_F(BlockCacheThreads, APieceServesAnyOfItsBlocksButNoOtherStore) {
  EXPECT_EQ(one.read(0), 1);
  EXPECT_EQ(one.read(mib - block, 1), 0);
  EXPECT_EQ(one.read(mib), 1);
  EXPECT_EQ(Cached(2).read(0), 1);
  EXPECT_EQ(one.read(0), 0);
}

TEST_F(BlockCacheThreads, CachesShareOneLimitAndTheOldestPieceGoes) {
  Cached other(2);
  for (std::uint64_t piece = 0; piece < 4; ++piece) one.read(piece * mib);
  one.read(0);
  other.read(0);
  EXPECT_EQ(one.read(0), 0);
  EXPECT_EQ(one.read(mib), 1);
}

TEST_F(BlockCacheThreads, APieceThatWasReadToItsEndGoesFirst) {
  for (std::uint64_t piece = 0; piece < 3; ++piece) one.read(piece * mib);
  one.read(3 * mib, mib);
  one.read(4 * mib);
  EXPECT_EQ(one.read(0), 0);
  EXPECT_EQ(one.read(3 * mib), 1);
}

TEST_F(BlockCacheThreads, PiecesInFlightStayAndOnlyANeededOnePassesTheLimit) {
  std::latch in_flight(4);
  std::latch may_answer(1);
  one.worker.script.before = [&](const StoreRequest&) {
    in_flight.count_down();
    may_answer.wait();
  };
  one.cache.fetch_ahead({one.whole});
  in_flight.wait();
  EXPECT_EQ(Cached(2).read(0), 1);
  may_answer.count_down();
  for (std::uint64_t piece = 0; piece < 4; ++piece) one.read(piece * mib);
  EXPECT_EQ(one.requests(), 4);
}

TEST_F(BlockCacheThreads, WhatItHoldsIsTakenFromTheBudgetUntilItIsDestroyed) {
  const BufferPool::Share reader(executor->buffers());
  const std::uint64_t at_first = reader.limit_bytes();
  {
    Cached other(2);
    other.read(0);
    EXPECT_LT(reader.limit_bytes(), at_first);
    other.cache.fetch_ahead({other.whole});
  }
  EXPECT_EQ(reader.limit_bytes(), at_first);
}

TEST_F(BlockCacheThreads, AReadTriesAgainAfterAFailure) {
  one.worker.script.at(0, {.error = ErrorKind::unavailable});
  EXPECT_THROW(one.read(0), Error);
  EXPECT_EQ(one.read(0), 1);

  one.worker.script.at(2, {.error = ErrorKind::unavailable});
  one.cache.fetch_ahead({one.whole.slice(mib, 2 * mib)});
  while (one.worker.script.steps() < 3) std::this_thread::sleep_for(1ms);
  EXPECT_EQ(one.read(mib), 1);
}

TEST_F(BlockCacheThreads, TheReaderFetchesIfNoThreadCanBeStarted) {
  const NoThreads no_threads;
  one.cache.fetch_ahead({one.whole});
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(one.requests(), 0);
  one.read(0, 8 * mib);
}

}  // namespace
}  // namespace railyard::fs
