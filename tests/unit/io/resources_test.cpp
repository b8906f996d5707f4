// Memory, temporary files and threads.

#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <latch>

#include "base/thread.hpp"
#include "io/buffer_pool.hpp"
#include "io/parallel.hpp"
#include "io/spill_vector.hpp"
#include "support/property.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

TEST(BufferPoolThreads, NeverLendsMoreThanItsBudgetNorABufferTwice) {
  BufferPool pool(mib);
  std::atomic<std::uint64_t> lent_bytes = 0;
  parallel_for(400, 8, [&](std::size_t index) {
    const std::size_t size = (1 + index % 5) * 100 * kib;
    const Buffer buffer = pool.acquire(size, {});
    EXPECT_LE(lent_bytes += size, mib);
    buffer.span().front() = buffer.span().back() = static_cast<char>(index);
    std::this_thread::yield();
    EXPECT_EQ(buffer.view().front(), static_cast<char>(index));
    lent_bytes -= size;
  });
}

TEST(BufferPoolThreads, LendsMoreThanTheBudgetOnlyAloneAndAWaiterCanBeStopped) {
  BufferPool pool(mib);
  Buffer huge = pool.acquire(2 * mib, {});
  EXPECT_EQ(huge.view().size(), 2 * mib);
  std::jthread waiter([&](const std::stop_token& stop) {
    refusal([&] { pool.acquire(mib, stop); }, ErrorKind::cancelled);
  });
  waiter = {};
  huge = {};
  EXPECT_EQ(pool.acquire(mib, {}).view().size(), mib);
}

TEST(SpillVector, GivesBackItsItemsFromMemoryOrFromItsFile) {
  expect_property([](const std::vector<std::string>& items, std::uint8_t memory_bytes) {
    SpillVector spool(memory_bytes);
    for (const std::string& item : items) spool.append(item);
    RC_ASSERT(spool.size() == items.size());
    for (std::size_t index = 0; index < items.size(); ++index)
      RC_ASSERT(spool.at(index) == items[index]);
  });
}

TEST(ParallelThreads, VisitsEachIndexOnce) {
  for (const std::size_t count : {0, 1, 1000}) {
    std::vector<int> visits(count);
    parallel_for(count, 8, [&](std::size_t index) { ++visits.at(index); });
    EXPECT_EQ(visits, std::vector<int>(count, 1));
  }
}

TEST(ParallelThreads, AWidthOfOneStartsNoThread) {
  const auto caller = std::this_thread::get_id();
  parallel_for(10, 1, [&](std::size_t) { EXPECT_EQ(std::this_thread::get_id(), caller); });
}

TEST(ParallelThreads, TheFirstFailureInterruptsTheRestAndIsTheOneThrown) {
  std::atomic<int> steps = 0;
  std::latch interrupted(1);
  const auto step = [&]() -> bool {
    if (++steps == 4) throw Error(ErrorKind::damaged, "the cause");
    interrupted.wait();
    throw Error(ErrorKind::cancelled, "a consequence");
  };
  refusal([&] { repeat_in_parallel(4, step, [&] { interrupted.count_down(); }); },
          ErrorKind::damaged);
  EXPECT_EQ(steps, 4);
}

TEST(ParallelThreads, OnlyTheHostsThreadsTakeSignals) {
  const auto is_blocked = [] {
    sigset_t mask;
    ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return ::sigismember(&mask, SIGTERM) == 1;
  };
  start_thread([&](const std::stop_token&) { EXPECT_TRUE(is_blocked()); }).join();
  EXPECT_FALSE(is_blocked());
}

}  // namespace
}  // namespace railyard
