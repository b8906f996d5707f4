#include "data/prefetch.hpp"

#include <gtest/gtest.h>

#include <future>

#include "store/garbled_read.hpp"
#include "support/memory_store.hpp"
#include "support/no_threads.hpp"
#include "support/worker.hpp"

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

TEST(PrefetchThreads, TheCallerFetchesIfNoThreadCanBeStarted) {
  const NoThreads no_threads;
  BufferPool budget(whole_budget);
  Feeder feeder(budget);
  EXPECT_TRUE(feeder.prefetch.wait_for(60s));
  EXPECT_EQ(feeder.counters.moved_bytes, 0);
  feeder.expect_all_in_order();
}

/// Two names for one remote object of four pieces, whose first `garbled` checks fail.
struct Garbling final : Origin {
  Garbling(int garbled, bool in_pieces) {
    store.set("object", Content(bytes));
    worker.script.before = [this, garbled](const StoreRequest& request) {
      if (request.verb == StoreRequest::Verb::confirm_read && checks++ < garbled)
        throw GarbledRead("object");
    };
    prefetch.emplace(
        *this,
        Prefetch::Setup{
            .end = 2, .budget_bytes = 2 * mib, .concurrency = 4, .in_pieces = in_pieces},
        worker.context);
  }
  Garbling(const Garbling&) = delete;
  ~Garbling() override { worker.stop.request_stop(); }

  Located locate(std::size_t /*index*/, std::uint64_t /*likely_bytes*/,
                 const SmallReads::Placer& /*place*/) override {
    return {bytes.size(), {Extent::of_plain(0, "object", {.size = bytes.size()})}};
  }
  const Sources& sources() override { return stores; }

  bool next_is_whole() {
    std::string all;
    while (all.size() < bytes.size()) all += as_view(prefetch->next(finished).value().bytes());
    return all == bytes;
  }

  const std::string bytes = Content::computed(4 * mib, 1).bytes();
  MemoryStore store{{.flavor = StoreFlavor::s3}};
  Worker worker{system_runtime(), store, store};
  Sources stores{&worker.source};
  std::atomic<int> checks = 0;
  std::atomic<std::size_t> finished = 0;
  std::optional<Prefetch> prefetch;
};

TEST(PrefetchThreads, AGarbledObjectIsReadOnceMore) {
  Garbling origin(1, false);
  EXPECT_TRUE(origin.next_is_whole());
  EXPECT_EQ(origin.checks, 2);
}

TEST(PrefetchThreads, AnObjectFailsInItsTurnAndTheNextOneFollows) {
  const NoThreads in_order;
  for (const bool in_pieces : {false, true}) {
    Garbling origin(in_pieces ? 1 : 2, in_pieces);
    EXPECT_THROW(origin.next_is_whole(), GarbledRead);
    EXPECT_EQ(origin.finished, 1);
    EXPECT_TRUE(origin.next_is_whole());
  }
}

TEST(PrefetchThreads, AStopEndsTheWaitThoughARequestHangs) {
  BufferPool budget(whole_budget);
  ProgressCounters counters;
  std::stop_source stop;
  Context context{system_runtime(), budget, counters, stop.get_token()};
  SlowToBegin origin;
  Prefetch prefetch(origin, {.end = 1, .budget_bytes = whole_budget}, context);
  std::atomic<std::size_t> finished = 0;
  auto next = std::async(std::launch::async, [&] { return prefetch.next(finished); });
  EXPECT_EQ(next.wait_for(20ms), std::future_status::timeout);
  stop.request_stop();
  EXPECT_THROW(next.get(), Error);
  EXPECT_TRUE(prefetch.wait_for(60s));
  origin.may_answer = true;
  origin.may_answer.notify_all();
}

}  // namespace
}  // namespace railyard
