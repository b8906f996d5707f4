#include "net/path_selector.hpp"

#include <gmock/gmock.h>

#include "net/simulation.hpp"
#include "net/topology.hpp"
#include "support/fixtures.hpp"

namespace railyard {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::SizeIs;
using testing::UnorderedElementsAre;

/// A process on a recorded machine, with rails ib0 to ib7 and eight gateways that all answer.
class Process {
 public:
  Process(const std::string& machine, const Position& position, const PathPolicy& policy = {})
      : path_set_(place(machine, position, policy)), selector_(path_set_, policy, loads_, clock_) {
    for (std::size_t path = 0; path < path_set_.paths.size(); ++path) health().heard(path);
  }

  Health& health() { return selector_.health(); }

  /// The rails of so many large requests, or of as many as get a credit.
  std::vector<std::size_t> start(std::size_t count) {
    const RequestOptions demand{.bytes = 5 * mib};
    std::vector<std::size_t> rails;
    while (rails.size() < count) {
      const auto path = selector_.choose({demand, demand.bytes, {}});
      if (!path) break;
      selector_.start(*path, demand.direction, demand.bytes);
      rails.push_back(path_set_.paths[*path].rail);
    }
    return rails;
  }

 private:
  static PathSet place(const std::string& machine, const Position& position,
                       const PathPolicy& policy) {
    PathSet path_set = simulation::full_mesh(8, 8);
    for (Rail& rail : path_set.rails) rail.name.replace(0, 4, "ib");
    Topology::from_xml(fixture("topology/" + machine + ".xml"))
        .measure(path_set.rails, position, policy.numa_range);
    return path_set;
  }

  simulation::VirtualClock clock_;
  PathSet path_set_;
  RailLoads loads_;
  PathSelector selector_;
};

TEST(PathSelector, NearRailsFillFirstAndFarOnesTakeTheRest) {
  Process process("two-sockets", {{1}});
  EXPECT_THAT(process.start(8), ElementsAre(4, 5, 6, 7, 4, 5, 6, 7));
  EXPECT_THAT(process.start(100), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
}

TEST(PathSelector, NearOnlyWaitsForANearRail) {
  EXPECT_THAT(Process("two-sockets", {{1}}, {.near_only = true}).start(100),
              testing::AllOf(SizeIs(8), Each(testing::Ge(4))));
}

TEST(PathSelector, RailsWithinTheNumaRangeTakeTurns) {
  EXPECT_THAT(Process("two-sockets", {{1}}, {.numa_range = 21}).start(8),
              ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST(PathSelector, TheGpuCountsBeforeTheProcess) {
  EXPECT_THAT(Process("eight-gpus", {{0}, 5}).start(8), ElementsAre(5, 5, 4, 4, 6, 7, 6, 7));
}

TEST(PathSelector, HealthCountsBeforeTheGpu) {
  Process process("eight-gpus", {{0}, 5}, {.near_only = true});
  for (std::size_t path = 5 * 8; path < 6 * 8; ++path) process.health().failed(path, "reset");
  EXPECT_THAT(process.start(100), ElementsAre(4, 4));
}

TEST(PathSelector, ALinkThatIsDownCountsAtOnce) {
  Process process("eight-gpus", {{0}, 5});
  process.health().set_link(5, false);
  EXPECT_THAT(process.start(1), ElementsAre(4));
}

TEST(PathSelector, AFailureCostsTheSensitivityAndASuccessGivesItBack) {
  Process process("two-sockets", {{0}}, {.health_sensitivity = 300});
  Health& health = process.health();
  for (const int expected : {700, 400, 100, 0}) {
    health.failed(0, "reset");
    EXPECT_EQ(health.of_path(0), expected);
  }
  EXPECT_TRUE(health.diagnosis().starts_with("path from ")) << "neither of its ends is at fault";
  health.succeeded(0);
  EXPECT_EQ(health.of_path(0), 300);
}

TEST(PathSelector, RanksStartOnDifferentRailsOfTheirOwnSocket) {
  for (const bool dealt_in_turn : {false, true}) {
    std::array<std::vector<std::size_t>, 2> first_rails;
    for (unsigned rank = 0; rank < 8; ++rank) {
      const unsigned socket = dealt_in_turn ? rank % 2 : rank / 4;
      Process process("two-sockets", {{socket}},
                      {.launch = {.rank = 24 + rank, .local_rank = rank}});
      first_rails[socket].push_back(process.start(1).at(0));
    }
    EXPECT_THAT(first_rails[0], UnorderedElementsAre(0, 1, 2, 3)) << dealt_in_turn;
    EXPECT_THAT(first_rails[1], UnorderedElementsAre(4, 5, 6, 7)) << dealt_in_turn;
  }
}

TEST(PathSelector, StoresOfOneProcessSpreadOverItsRails) {
  simulation::VirtualClock clock;
  const PathSet path_set = simulation::full_mesh(4, 1);
  const RequestOptions demand{.bytes = 5 * mib};
  RailLoads loads;
  std::vector<std::size_t> rails;
  for (int store = 0; store < 4; ++store) {
    PathSelector selector(path_set, {}, loads, clock);
    for (std::size_t path = 0; path < 4; ++path) selector.health().heard(path);
    const std::size_t path = selector.choose({demand, demand.bytes, {}}).value();
    selector.start(path, demand.direction, demand.bytes);
    rails.push_back(path_set.paths[path].rail);
  }
  EXPECT_THAT(rails, UnorderedElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace railyard
