#include "net/host_check.hpp"

#include <gmock/gmock.h>

#include <map>

#include "net/path_table.hpp"
#include "net/receiving_nic.hpp"
#include "net/simulation.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Optional;

auto says(const std::string& text) { return Field(&Finding::problem, HasSubstr(text)); }

PathSet with_sources(std::size_t rails) {
  PathSet path_set = simulation::full_mesh(rails, 1);
  for (Path& path : path_set.paths)
    path.source = Address::parse("10.0.0." + std::to_string(path.rail));
  return path_set;
}

Sysctl with(std::map<std::string, int> values) {
  return [values](const std::string& interface, const std::string& setting) mutable {
    return values[interface + "." + setting];
  };
}

TEST(HostCheck, TheGreaterOfTwoFilterSettingsCounts) {
  PathSet path_set = with_sources(2);
  path_set.rails[1].name = "eth0.7";
  EXPECT_THAT(check_rp_filter(path_set, with({{"all.rp_filter", 1}, {"rail0.rp_filter", 2}})),
              Optional(Field(&Finding::fix, "sudo sysctl -w net.ipv4.conf.eth0/7.rp_filter=2")));
  EXPECT_FALSE(check_rp_filter(path_set, with({{"all.rp_filter", 2}, {"rail0.rp_filter", 1}})));
  EXPECT_FALSE(check_rp_filter(with_sources(1), with({{"all.rp_filter", 1}})));
}

TEST(HostCheck, ArpMattersOnlyWithinOneSubnet) {
  const auto second_nic = [](const char* address) {
    return std::vector<Interface>{{.name = "eth1", .addresses = {Prefix::parse(address).value()}}};
  };
  EXPECT_THAT(check_arp(with_sources(1), second_nic("10.0.0.9/24"), with({})),
              Optional(says("rail0")));
  EXPECT_FALSE(check_arp(with_sources(1), second_nic("10.0.1.9/24"), with({})));
  EXPECT_FALSE(
      check_arp(with_sources(1), second_nic("10.0.0.9/24"), with({{"all.arp_ignore", 1}})));
}

TEST(HostCheck, LoopbackIsSuspectUnlessTheJobHasOneNode) {
  PathSet path_set = with_sources(1);
  path_set.endpoints[0].address = Address::parse("::1");
  EXPECT_THAT(check_loopback(path_set, {.size = 8, .nodes = 2}), Optional(says("2 nodes")));
  EXPECT_THAT(check_loopback(path_set, {.size = 8}), Optional(says("8 ranks")));
  EXPECT_FALSE(check_loopback(path_set, {.size = 8, .nodes = 1}));
  EXPECT_FALSE(check_loopback(path_set, {}));
}

TEST(WrittenSegment, AnotherNicIsBlamedOnlyForWhatTheRailLacks) {
  const Received before{{"ib0", 50}, {"ib1", 5000}, {"lo", 0}};
  EXPECT_EQ(wrong_receiver("ib1", 1000, before, {{"ib0", 1100}, {"ib1", 5060}}), "ib0");
  EXPECT_FALSE(wrong_receiver("ib1", 1000, before, {{"ib0", 9000}, {"ib1", 6060}}));
  EXPECT_FALSE(wrong_receiver("ib1", 1000, before, before));
  EXPECT_TRUE(read_received().contains("lo"));
}

TEST(PathTable, NoRoundUsesALinkTwice) {
  const PathSet path_set = simulation::full_mesh(3, 2);
  EXPECT_THAT(in_rounds(path_set, {0, 1, 2, 3, 4, 5}),
              ElementsAre(ElementsAre(0, 3), ElementsAre(1, 4), ElementsAre(2, 5)));
}

TEST(PathTable, BlamesTheFewestParts) {
  const PathSet path_set = simulation::full_mesh(3, 3);
  std::vector<PathCheck> table;
  for (const auto& [rail, endpoint, source] : path_set.paths) {
    const bool dead = rail == 0 || endpoint == 1 || (rail == 1 && endpoint == 2);
    const double speed = rail == 1 ? 10 : 100;
    table.push_back({path_set.rails[rail].name, path_set.endpoints[endpoint].name,
                     dead ? "no answer" : "", 0, dead ? 0 : speed});
  }
  EXPECT_THAT(
      find_dead_parts(path_set, table),
      ElementsAre(says("rail rail0"), says("endpoint gw1"), says("rail1 cannot reach gw2")));
  EXPECT_THAT(find_slow_parts(path_set, table), ElementsAre(says("rail rail1 has 10%")));
  for (PathCheck& row : table) row.error = "no answer";
  EXPECT_THAT(find_dead_parts(path_set, table), ElementsAre(Field(&Finding::fatal, true)));
}

}  // namespace
}  // namespace railyard
