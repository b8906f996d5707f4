#include "io/executor.hpp"

#include <gmock/gmock.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <latch>
#include <set>

#include "base/units.hpp"
#include "io/parallel.hpp"
#include "io/task_group.hpp"

namespace railyard {
namespace {

std::vector<unsigned> own_cpus() {
  cpu_set_t set{};
  ::sched_getaffinity(0, sizeof set, &set);
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

TEST(ExecutorThreads, WorkersAreReusedWhileALeaseLasts) {
  const Executor::Lease lease;
  std::set<pid_t> workers;
  for (int round = 0; round < 200; ++round) workers.insert(TaskGroup().post(::gettid).get());
  // A task may begin just before the last one's worker is idle again.
  EXPECT_LT(workers.size(), 100);
}

TEST(ExecutorThreads, AnIdleWorkerEndsThoughTheLeaseLasts) {
  const Executor::Lease lease;
  const auto task = "/proc/self/task/" + std::to_string(TaskGroup().post(::gettid).get());
  for (int tries = 0; tries < 6000 && std::filesystem::exists(task); ++tries)
    std::this_thread::sleep_for(10ms);
  EXPECT_FALSE(std::filesystem::exists(task));
  EXPECT_EQ(TaskGroup().post([] { return 1; }).get(), 1);
}

TEST(ExecutorThreads, TasksThatWaitForEachOtherAllGetAWorker) {
  std::latch all_running(16);
  std::atomic<int> ended = 0;
  parallel_for(4, 4, [&](std::size_t) {
    parallel_for(4, 4, [&](std::size_t) {
      all_running.arrive_and_wait();
      ++ended;
    });
  });
  EXPECT_EQ(ended, 16);
}

TEST(ExecutorThreads, AGroupKeepsItsOrderAndDropsWhatIsQueuedAtItsEnd) {
  std::vector<int> order;
  {
    std::latch running(1);
    TaskGroup group;
    for (int number = 0; number < 3; ++number) group.post([&, number] { order.push_back(number); });
    group.post([&running, stop = group.stop_token()] {
      running.count_down();
      while (!stop.stop_requested()) std::this_thread::sleep_for(1ms);
    });
    group.post([&] { order.push_back(-1); });
    running.wait();
  }
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

TEST(ExecutorThreads, OnlyAWorkerStaysOnCpusAndOnlyOnAllowedOnesAndForOneTask) {
  const Executor::Lease lease;
  const std::vector<unsigned> all = own_cpus();
  const std::vector<unsigned> last{all.back()};
  const auto cpus_after = [&](std::vector<unsigned> wanted) {
    return TaskGroup()
        .post([&] {
          Executor::stay_on(wanted);
          EXPECT_EQ(TaskGroup().post(own_cpus).get(), all);
          return own_cpus();
        })
        .get();
  };
  EXPECT_EQ(cpus_after({all.back(), all.back() + 1}), last);
  EXPECT_EQ(cpus_after({all.back() + 1}), all);
  Executor::stay_on(last);
  EXPECT_EQ(own_cpus(), all);
}

}  // namespace
}  // namespace railyard
