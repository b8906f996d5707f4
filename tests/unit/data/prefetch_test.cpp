#include "data/prefetch.hpp"

#include <gtest/gtest.h>

#include <future>

namespace railyard {
namespace {

constexpr std::uint64_t whole_budget = 16 * mib;

/// Every index names a small object, which locate() reads at once.
class Repeated final : public Origin {
 public:
  Located locate(std::size_t index, std::uint64_t /*likely_bytes*/,
                 const SmallReads::Placer& place) override {
    place(object_bytes).value().back() = static_cast<char>(index);
    return {.size = object_bytes, .was_read = true};
  }
  const Sources& sources() override { return sources_; }

  static constexpr std::uint64_t object_bytes = 256 * kib;

 private:
  Sources sources_;
};

struct Feeder {
  explicit Feeder(BufferPool& budget)
      : context{system_runtime(), budget, counters, stop.get_token()},
        prefetch(origin, {.end = 200, .budget_bytes = whole_budget, .concurrency = 4}, context) {}
  Feeder(const Feeder&) = delete;
  ~Feeder() { stop.request_stop(); }

  void await(std::uint64_t bytes) const {
    while (counters.moved_bytes < bytes) std::this_thread::sleep_for(1ms);
  }
  void expect_all_in_order() {
    std::size_t count = 0;
    while (const auto fetched = prefetch.next(finished)) {
      EXPECT_EQ(fetched->bytes().back(), static_cast<char>(count++));
    }
    EXPECT_EQ(count, 200);
  }

  Repeated origin;
  ProgressCounters counters;
  std::stop_source stop;
  Context context;
  std::atomic<std::size_t> finished = 0;
  Prefetch prefetch;
};

TEST(BudgetThreads, ThePoolLendsOnlyWhatTheSharesLeave) {
  BufferPool budget(whole_budget);
  BufferPool::Share first(budget, gib);
  const BufferPool::Share second(budget, gib);
  EXPECT_EQ(BufferPool::Share(budget, 8 * mib).limit_bytes(), 6 * mib);
  EXPECT_EQ(first.limit_bytes(), 12 * mib);
  first.hold(12 * mib);
  EXPECT_EQ(first.limit_bytes(), 12 * mib);
  EXPECT_EQ(second.limit_bytes(), 3 * mib);

  const Buffer rest = budget.acquire(4 * mib, {});
  auto more = std::async(std::launch::async, [&] { return budget.acquire(mib, {}); });
  EXPECT_EQ(more.wait_for(20ms), std::future_status::timeout);
  first.hold(11 * mib);
  EXPECT_EQ(more.get().span().size(), mib);
}

TEST(PrefetchThreads, ReadersShareOneBudgetAndOneThatWaitsStopsNoOther) {
  BufferPool budget(whole_budget);
  const BufferPool::Share onlooker(budget, gib);
  {
    const Feeder idle(budget);
    idle.await(11 * mib);
    Feeder busy(budget);
    busy.await(2 * mib);
    std::this_thread::sleep_for(20ms);
    EXPECT_LE(idle.counters.moved_bytes, 12 * mib);
    EXPECT_LT(idle.counters.moved_bytes + busy.counters.moved_bytes, whole_budget);
    busy.expect_all_in_order();
  }
  EXPECT_EQ(onlooker.limit_bytes(), 12 * mib);
}

/// Objects of zeros, each larger than the budget. The first one's size comes last.
struct SlowToBegin final : Origin {
  Located locate(std::size_t index, std::uint64_t /*likely_bytes*/,
                 const SmallReads::Placer& /*place*/) override {
    if (index == 0) may_answer.wait(false);
    return {.size = 2 * whole_budget};
  }
  const Sources& sources() override { return none; }

  std::atomic<bool> may_answer = false;
  Sources none;
};

TEST(PrefetchThreads, ALargeObjectTakesNoMemoryOutOfItsTurn) {
  BufferPool budget(whole_budget);
  ProgressCounters counters;
  Context context{system_runtime(), budget, counters};
  SlowToBegin origin;
  Prefetch prefetch(origin,
                    {.end = 2, .budget_bytes = whole_budget, .concurrency = 4, .in_pieces = true},
                    context);
  while (counters.files == 0) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(prefetch.wait_for(20ms));
  EXPECT_EQ(counters.moved_bytes, 0);

  origin.may_answer = true;
  origin.may_answer.notify_all();
  std::atomic<std::size_t> finished = 0;
  std::uint64_t bytes = 0;
  while (const auto piece = prefetch.next(finished)) bytes += piece->size;
  EXPECT_EQ(bytes, 4 * whole_budget);
}

TEST(PrefetchThreads, GoesOnOneByOneIfNothingIsLeft) {
  BufferPool budget(whole_budget);
  BufferPool::Share greedy(budget, gib);
  greedy.hold(whole_budget);
  Feeder(budget).expect_all_in_order();
}

}  // namespace
}  // namespace railyard
