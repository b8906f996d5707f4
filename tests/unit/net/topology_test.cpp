#include "net/topology.hpp"

#include <gmock/gmock.h>

#include "support/fixtures.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

Topology two_sockets() { return Topology::from_xml(fixture("topology/two-sockets.xml")); }
Topology eight_gpus() { return Topology::from_xml(fixture("topology/eight-gpus.xml")); }

std::vector<Distance> measure(const Topology& topology, const Position& from, unsigned range = 0) {
  std::vector<Rail> rails{{"ib0"}, {"ib4"}, {"unplaced"}};
  topology.measure(rails, from, range);
  return {rails[0].distance, rails[1].distance, rails[2].distance};
}

TEST(Topology, NumaDistanceComesFromTheMatrixIfThereIsOne) {
  const Position on_node_1{.numa_nodes = {1}};
  EXPECT_THAT(two_sockets().distance("ib7", on_node_1), Optional(Distance{0, 10}));
  EXPECT_THAT(two_sockets().distance("ib3", on_node_1), Optional(Distance{0, 21}));
  EXPECT_THAT(eight_gpus().distance("ib3", on_node_1), Optional(Distance{0, 20}));
  EXPECT_EQ(two_sockets().numa_node("ib4"), 1);
  EXPECT_EQ(two_sockets().numa_node("unplaced"), std::nullopt);
}

TEST(Topology, AProcessIsWhereItIsBoundOrElseWhereItRuns) {
  EXPECT_THAT(two_sockets().home_nodes({1, 3}, 0), ElementsAre(1));
  EXPECT_THAT(two_sockets().home_nodes({0, 1, 2, 3}, 2), ElementsAre(0));
  EXPECT_THAT(two_sockets().home_nodes({99}, 99), ElementsAre());
}

TEST(Topology, GpusAreInPciOrderWithoutTheManagementDisplay) {
  const Topology topology = eight_gpus();
  for (unsigned gpu = 0; gpu < 8; ++gpu) {
    EXPECT_EQ(topology.nearest_gpu("ib" + std::to_string(gpu)), gpu);
  }
  EXPECT_EQ(two_sockets().nearest_gpu("ib0"), std::nullopt);
}

TEST(Topology, GpuDistanceGrowsFromSwitchToSocket) {
  std::vector<unsigned> distances;
  for (const char* nic : {"ib5", "ib4", "ib6", "ib0"}) {
    distances.push_back(eight_gpus().distance(nic, {{0}, 5}).value_or(Distance{}).gpu);
  }
  EXPECT_THAT(distances, ElementsAre(0, 2, 3, 4));
}

TEST(Topology, AnUnplacedRailIsAsNearAsTheNearest) {
  EXPECT_THAT(measure(eight_gpus(), {{0}, 5}),
              ElementsAre(Distance{4, 10}, Distance{2, 20}, Distance{2, 20}));
}

TEST(Topology, ARailKnowsTheCpusOfItsNode) {
  std::vector<Rail> rails{{"ib0"}, {"ib4"}, {"unplaced"}};
  two_sockets().measure(rails, {{0}});
  EXPECT_THAT(rails[0].near_cpus, ElementsAre(0, 2));
  EXPECT_THAT(rails[1].near_cpus, ElementsAre(1, 3));
  EXPECT_THAT(rails[2].near_cpus, ElementsAre());
}

TEST(Topology, RailsWithinTheRangeAreEqual) {
  EXPECT_THAT(measure(two_sockets(), {{0}}, 21), testing::Each(Distance{0, 21}));
}

TEST(Topology, AMissingGpuOrRecordingIsRefused) {
  EXPECT_THAT(refusal([] { measure(eight_gpus(), {{0}, 8}); }), HasSubstr("0 to 7"));
  EXPECT_THAT(refusal([] { measure(two_sockets(), {{0}, 0}); }), HasSubstr("no GPU"));
  EXPECT_THAT(refusal([] { Topology::from_xml(fixture("absent.xml")); }), HasSubstr("absent.xml"));
}

TEST(Topology, IsLoadedOnlyWhereItCanMatter) {
  const auto load = [](const Environment& environment) {
    return Topology::load_for({"lo"}, parse_config(Settings(environment)));
  };
  EXPECT_FALSE(load({}));
  EXPECT_TRUE(load({{"RAILYARD_GPU", "0"}}));
  EXPECT_EQ(
      load({{"HWLOC_XMLFILE", fixture("topology/eight-gpus.xml")}}).value().nearest_gpu("ib7"), 7U);
}

}  // namespace
}  // namespace railyard
