// What a crew's bookkeeping costs each worker, as the crew grows and each one's work stays the
// same.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <set>

#include "support/crew_scene.hpp"

namespace railyard {
namespace {

struct Cost {
  double requests = 0;
  double bytes = 0;
};

// The most workers that have tried to write any one key, or straight into any one folder. A key
// that is created if absent has a folder of its own, so its parent counts. The user's files do not.
std::size_t most_writers(const std::deque<Worker>& workers) {
  std::map<std::string, std::set<const Worker*>> writers;
  for (const Worker& worker : workers) {
    std::ignore = worker.destination.traffic([&](const StoreRequest& request) {
      const bool creates = request.verb == StoreRequest::Verb::create;
      if (!creates && request.verb != StoreRequest::Verb::put_unsynced) return false;
      const std::string_view folder = parent_of(request.key);
      writers[std::string(creates ? parent_of(folder) : folder)].insert(&worker);
      return false;
    });
  }
  const auto& [folder, most] =
      *std::ranges::max_element(writers, {}, [](const auto& each) { return each.second.size(); });
  fmt::print("crew of {}: {} workers write in {}\n", workers.size(), most.size(), folder);
  return most.size();
}

// One batch for each worker, of 4 MiB, with about a second's sending in it.
Cost mean_cost(std::uint32_t size) {
  Simulation simulation(size);
  MemoryStore source({.name = "source"});
  MemoryStore store({.flavor = StoreFlavor::s3, .checksums_only = true});
  for (std::uint32_t rank = 0; rank < size; ++rank) {
    source.set(fmt::format("rank-{:04}", rank), Content::computed(4 * mib, rank));
  }
  SimulatedCrew crew(simulation, size, source, store);
  for (Worker& worker : crew.workers) worker.script.time_per_mib = 100ms;
  crew.run(saving({"v"}));
  EXPECT_EQ(crew.error_messages(), "");
  EXPECT_LE(crew.moved_bytes(), 4 * mib * size * 11 / 10);

  EXPECT_LE(most_writers(crew.workers), 400);

  Cost cost;
  for (const Worker& worker : crew.workers) {
    const auto is_bookkeeping = [](const StoreRequest& request) {
      return !request.key.starts_with("v/");
    };
    cost.requests += static_cast<double>(worker.destination.traffic().requests) / size;
    cost.bytes += static_cast<double>(worker.destination.traffic(is_bookkeeping).bytes) / size;
  }
  fmt::print("crew of {}: {:.0f} requests and {:.0f} bytes of bookkeeping a worker, {:.1f} s\n",
             size, cost.requests, cost.bytes, to_seconds(simulation.elapsed()));
  return cost;
}

void expect_logarithmic_growth(std::uint32_t size) {
  const Cost small = mean_cost(64);
  const Cost large = mean_cost(size);
  const double allowed = std::log2(size) / std::log2(64);
  EXPECT_LE(large.requests, small.requests * allowed);
  EXPECT_LE(large.bytes, small.bytes * allowed);
}

// The bookkeeping requests of the whole crew in a second, while all its workers are sending.
double steady_request_rate(std::uint32_t size) {
  const Duration period = scaled_for(size, 2s);
  Simulation simulation(size);
  MemoryStore source({.name = "source"});
  MemoryStore store({.flavor = StoreFlavor::s3, .checksums_only = true});
  for (std::uint32_t rank = 0; rank < size; ++rank)
    source.set(fmt::format("rank-{:04}", rank), Content::computed(4 * mib, rank));
  SimulatedCrew crew(simulation, size, source, store);
  for (Worker& worker : crew.workers) {
    worker.script.before = [&](const StoreRequest& request) {
      if (request.writes() && request.key.starts_with("v/rank")) simulation.sleep(1000s, {});
    };
  }
  const auto requests = [&] {
    std::uint64_t count = 0;
    for (const Worker& worker : crew.workers) count += worker.script.steps();
    return count;
  };
  double rate = 0;
  crew.start(saving({"v"}));
  simulation.spawn(
      [&] {
        const std::uint64_t before = requests();
        simulation.sleep(period, {});
        rate = static_cast<double>(requests() - before) / to_seconds(period);
        for (const auto id : crew.ids) simulation.kill(id);
      },
      5s);
  simulation.run();
  fmt::print("crew of {}: {:.0f} requests a second in all\n", size, rate);
  return rate;
}

TEST(CrewScale, WorkersThatShareAFileBeginOneUpload) {
  Simulation simulation(1);
  MemoryStore source({.name = "source"});
  MemoryStore store({.flavor = StoreFlavor::s3, .checksums_only = true});
  source.set("model", Content::computed(80 * mib, 1));
  SimulatedCrew crew(simulation, 16, source, store);
  crew.run(saving({"v"}));
  EXPECT_EQ(crew.error_messages(), "");
  std::uint64_t begun = 0;
  for (const Worker& worker : crew.workers)
    begun += worker.destination.traffic(StoreRequest::Verb::begin_upload).requests;
  EXPECT_EQ(begun, 1);
}

TEST(CrewScale, Of512) {
  expect_logarithmic_growth(512);
  EXPECT_THAT(steady_request_rate(512), testing::AllOf(testing::Gt(512), testing::Lt(2000)));
}

// Too slow for every test run, so only the benchmark runs this size.
TEST(CrewScale, DISABLED_Of4096) {
  expect_logarithmic_growth(4096);
  EXPECT_LT(steady_request_rate(4096), 2000);
}

}  // namespace
}  // namespace railyard
