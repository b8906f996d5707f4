#include "support/simulation.hpp"

#include <gmock/gmock.h>

#include "support/memory_store.hpp"
#include "support/worker.hpp"

namespace railyard {
namespace {

using std::chrono::hours;

std::vector<int> order_of_turns(std::uint64_t seed, int workers) {
  Simulation simulation(seed);
  std::vector<int> turns;
  for (int worker = 0; worker < workers; ++worker) {
    simulation.spawn([&, worker] {
      for (int turn = 0; turn < 3; ++turn) {
        simulation.sleep(simulation.jitter(1s), {});
        turns.push_back(worker);
      }
    });
  }
  simulation.run();
  return turns;
}

TEST(SimulationThreads, ASeedDecidesTheWholeRun) {
  EXPECT_EQ(order_of_turns(1, 8), order_of_turns(1, 8));
  EXPECT_NE(order_of_turns(1, 8), order_of_turns(2, 8));
}

TEST(Simulation, RunsThousandsOfWorkers) { EXPECT_EQ(order_of_turns(1, 4096).size(), 3 * 4096U); }

TEST(SimulationThreads, WorkersStartLateArePausedStoppedAndKilled) {
  Simulation simulation;
  std::stop_source stop;
  std::map<std::string, Duration> ends;
  const auto nap = [&](const std::string& name, const std::stop_token& token = {}) {
    return [&, name, token] {
      try {
        simulation.sleep(10s, token);
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::cancelled);
      }
      ends[name] = simulation.elapsed();
    };
  };
  simulation.spawn(nap("late"), 5s);
  simulation.spawn(nap("stopped", stop.get_token()));
  const auto paused = simulation.spawn(nap("paused"));
  const auto killed = simulation.spawn(nap("killed"));
  simulation.spawn(
      [&] {
        simulation.pause(paused, hours(1));
        simulation.kill(killed);
        stop.request_stop();
      },
      1s);
  simulation.run();
  EXPECT_EQ(ends, (decltype(ends){{"late", 15s}, {"stopped", 1s}, {"paused", hours(1) + 10s}}));
}

TEST(SimulationThreads, WorkersThatNeverEndFailTheRun) {
  Simulation simulation;
  simulation.spawn([&] {
    for (;;) simulation.sleep(hours(1), {});
  });
  EXPECT_THROW(simulation.run(), std::runtime_error);
}

TEST(FaultyStore, AKilledWorkerChangesNothingMoreNotEvenToCleanUp) {
  struct Tidy {
    Store& store;
    ~Tidy() { EXPECT_THROW(store.remove({"a/key"}), Error); }
  };
  Simulation simulation;
  MemoryStore store({});
  Worker worker(simulation, store, store);
  worker.script.at(0, {Fault::When::after});
  EXPECT_TRUE(worker.attempt([&] { Tidy{worker.destination}.store.create("a/key", "x"); }).killed);
  EXPECT_THROW(worker.source.get("a/key"), Killed);
  EXPECT_EQ(store.get("a/key"), "x");
  EXPECT_EQ(worker.destination.traffic().requests, 1U);
}

}  // namespace
}  // namespace railyard
