#include "net/path_set.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sched.h>

#include <thread>

#include "base/descriptor.hpp"
#include "base/program.hpp"
#include "net/path_set_text.hpp"
#include "net/rail_info.hpp"
#include "support/fixtures.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void ip(std::string_view arguments) {
  const std::string command = fmt::format("ip {}", arguments);
  run_program(command, {{"PATH", "/usr/sbin:/usr/bin:/sbin:/bin"}}, command);
}

void plug(std::string_view name, std::string_view address) {
  ip(fmt::format("link add {0} up type veth peer name to-{0}", name));
  ip(fmt::format("link set to-{} up", name));
  const bool ipv6 = address.find(':') != std::string_view::npos;
  ip(fmt::format("address add {} dev {} {}", address, name, ipv6 ? "nodad" : ""));
}

PathSet discover(const std::string& host, const Environment& environment = {}) {
  return discover_paths(http_peers({host}), parse_config(Settings(environment)));
}

// The kernel reports a change of carrier up to a second late.
bool link_turns(const std::string& rail, bool up) {
  for (int tries = 0; tries < 6000 && is_link_up(rail) != up; ++tries) {
    std::this_thread::sleep_for(10ms);
  }
  return is_link_up(rail) == up;
}

// Runs the test against the real kernel, in an empty network namespace of its own.
class KernelPaths : public testing::Test {
 protected:
  void SetUp() override {
    if (::unshare(CLONE_NEWNET) != 0) GTEST_SKIP() << "making a network namespace needs root";
    ip("link set lo up");
  }

  void TearDown() override {
    if (IsSkipped()) return;
    ASSERT_EQ(::setns(original_.get(), CLONE_NEWNET), 0);
  }

 private:
  Descriptor original_{::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)};
};

TEST_F(KernelPaths, AnInterfaceWithoutARouteIsNotTakenToBeOnTheLink) {
  plug("ib0", "10.0.0.1/24");
  plug("ib1", "10.1.0.1/24");
  EXPECT_THAT(paths_of(discover("10.1.0.9")), ElementsAre("ib1 10.1.0.1 > 10.1.0.9"));
  EXPECT_THAT(refusal([] { discover("10.9.0.9"); }, ErrorKind::unavailable), HasSubstr("route"));
  EXPECT_THAT(paths_of(discover("10.0.0.1")), ElementsAre("lo - > 10.0.0.1"));
}

TEST_F(KernelPaths, FollowsIpv4RoutesAndSourceRules) {
  plug("eth0", "192.168.0.5/24");
  plug("ib0", "10.0.0.1/24");
  plug("ib1", "10.1.0.1/24");
  plug("ib2", "10.2.0.1/24");
  ip("route add default via 192.168.0.254");
  ip("route add default via 10.2.0.254 metric 200");
  ip("route add 10.9.0.0/16 via 10.0.0.254");
  ip("route add default via 10.1.0.254 table 1001");
  ip("rule add from 10.1.0.1 table 1001");
  EXPECT_THAT(paths_of(discover("10.9.0.9")),
              ElementsAre("ib0 10.0.0.1 > 10.9.0.9", "ib1 10.1.0.1 > 10.9.0.9"));
  EXPECT_THAT(paths_of(discover("10.8.0.9")),
              ElementsAre("eth0 192.168.0.5 > 10.8.0.9", "ib1 10.1.0.1 > 10.8.0.9",
                          "ib2 10.2.0.1 > 10.8.0.9"));
}

TEST_F(KernelPaths, FollowsIpv6RoutesAndSourceRules) {
  plug("eth0", "fd0e::5/64");
  plug("ib0", "fd00::1/64");
  plug("ib1", "fd01::1/64");
  plug("ib2", "fd02::1/64");
  plug("ib3", "fd03::1/64");
  ip("route add default via fd0e::fe");
  ip("route add fd09::/64 via fd00::fe");
  ip("route add fd09::/64 via fd02::fe metric 2000");
  ip("route add fd09::/64 via fd01::fe table 101");
  ip("-6 rule add from fd01::1 table 101");
  EXPECT_THAT(
      paths_of(discover("fd09::9")),
      ElementsAre("ib0 fd00::1 > fd09::9", "ib1 fd01::1 > fd09::9", "ib2 fd02::1 > fd09::9"));
  EXPECT_THAT(paths_of(discover("fd08::9")), ElementsAre("eth0 fd0e::5 > fd08::9"));
}

TEST_F(KernelPaths, EachHopOfAMultipathRouteIsARail) {
  plug("ib0", "10.0.0.1/24");
  plug("ib1", "10.7.0.1/24");
  plug("ib2", "10.2.0.1/24");
  ip("address add 10.1.0.1/24 dev ib1 label ib1:1");
  ip("route add 10.9.0.0/16 nexthop via 10.0.0.254 nexthop via 10.1.0.254");
  EXPECT_THAT(paths_of(discover("10.9.0.9")),
              ElementsAre("ib0 10.0.0.1 > 10.9.0.9", "ib1 10.1.0.1 > 10.9.0.9"));
}

TEST_F(KernelPaths, ARailWithoutCarrierIsKeptAndReadsAsDown) {
  plug("ib0", "10.0.0.1/24");
  ip("route add 10.9.0.0/16 via 10.0.0.254");
  EXPECT_TRUE(link_turns("ib0", true));
  ip("link set to-ib0 down");
  EXPECT_TRUE(link_turns("ib0", false));
  EXPECT_THAT(paths_of(discover("10.9.0.9")), ElementsAre("ib0 10.0.0.1 > 10.9.0.9"));
  EXPECT_TRUE(is_link_up("lo") && is_link_up("default"));
  EXPECT_FALSE(is_link_up("gone"));
}

TEST_F(KernelPaths, ARecordedTopologyPlacesTheRails) {
  plug("ib0", "10.0.0.1/24");
  plug("ib5", "10.0.0.2/24");
  const Environment environment{{"HWLOC_XMLFILE", fixture("topology/eight-gpus.xml")},
                                {"RAILYARD_GPU", "5"}};
  const PathSet path_set = discover("10.0.0.9", environment);
  EXPECT_LT(path_set.rails.at(1).distance, path_set.rails.at(0).distance);

  EXPECT_THAT(usable_interfaces(), ElementsAre("ib0", "ib5"));
  const RailInfo rail = describe_rails({"ib5"}, parse_config(Settings(environment))).at(0);
  EXPECT_THAT(rail.addresses, ElementsAre("10.0.0.2/24"));
  EXPECT_EQ(rail.numa_node, 1);
  EXPECT_EQ(rail.nearest_gpu, 5);
}

}  // namespace
}  // namespace railyard
