#include "net/pairing.hpp"

#include <gmock/gmock.h>

#include "net/path_set_text.hpp"
#include "net/proxy.hpp"
#include "net/rail_list.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

Prefix network(std::string_view text) { return Prefix::parse(text).value(); }

// A node with a management NIC, which holds the default route, and two fast NICs in one subnet.
class RailPairing : public testing::Test {
 protected:
  static constexpr unsigned eth0 = 2, ib0 = 3, ib1 = 4;

  struct TableEntry {
    unsigned interface_index;
    std::string destination;
    bool in_main_table = true;
  };

  PathSet pair(const std::vector<std::string>& hosts, const Environment& environment = {}) {
    const auto find_route = [&](const RouteQuery& query) -> std::optional<Route> {
      for (const TableEntry& entry : routes) {
        const Prefix prefix = network(entry.destination);
        const bool usable =
            query.interface_index == 0 || query.interface_index == entry.interface_index;
        if (usable && prefix.contains(query.destination)) {
          return Route{prefix.length_bits, entry.in_main_table};
        }
      }
      return std::nullopt;
    };
    const auto look_up = [&](const std::string& host) {
      if (const auto literal = Address::parse(host)) return std::vector{*literal};
      std::vector<Address> addresses;
      for (const std::string& text : names[host]) addresses.push_back(network(text).address);
      return addresses;
    };
    return pair_rails(http_peers(hosts), {interfaces, find_route, look_up},
                      parse_config(Settings(environment)));
  }

  std::vector<Interface> interfaces{
      {.name = "lo", .index = 1, .addresses = {network("127.0.0.1/8")}, .loopback = true},
      {"eth0", eth0, {network("192.168.0.5/24")}},
      {"ib0", ib0, {network("10.0.0.1/24"), network("fd00::1/64")}},
      {"ib1", ib1, {network("10.0.0.2/24")}}};
  std::vector<TableEntry> routes{{eth0, "0.0.0.0/0"}};
  std::map<std::string, std::vector<std::string>> names;
};

TEST_F(RailPairing, TheManagementNicStaysOutBesideTheEndpointsOwnNetwork) {
  EXPECT_THAT(paths_of(pair({"10.0.0.8", "10.0.0.9"})),
              ElementsAre("ib0 10.0.0.1 > 10.0.0.8", "ib0 10.0.0.1 > 10.0.0.9",
                          "ib1 10.0.0.2 > 10.0.0.8", "ib1 10.0.0.2 > 10.0.0.9"));
}

TEST_F(RailPairing, ARouteOfItsOwnMakesARail) {
  routes.push_back({ib0, "10.9.0.0/16"});
  routes.push_back({ib1, "0.0.0.0/0", /*in_main_table=*/false});
  EXPECT_THAT(paths_of(pair({"10.9.0.8"})),
              ElementsAre("ib0 10.0.0.1 > 10.9.0.8", "ib1 10.0.0.2 > 10.9.0.8"));
}

TEST_F(RailPairing, WhereOnlyDefaultRoutesLeadEachCounts) {
  routes.push_back({ib1, "0.0.0.0/0", /*in_main_table=*/false});
  EXPECT_THAT(paths_of(pair({"10.9.0.8"})),
              ElementsAre("eth0 192.168.0.5 > 10.9.0.8", "ib1 10.0.0.2 > 10.9.0.8"));
}

TEST_F(RailPairing, ADisabledInterfaceIsARailButDisplacesNone) {
  interfaces.push_back({"docker0", 5, {network("172.17.0.1/16")}, /*enabled=*/false});
  EXPECT_THAT(paths_of(pair({"172.17.3.3"})),
              ElementsAre("eth0 192.168.0.5 > 172.17.3.3", "docker0 172.17.0.1 > 172.17.3.3"));
}

TEST_F(RailPairing, ThisHostIsReachedByLoopbackWhateverTheRails) {
  EXPECT_THAT(paths_of(pair({"127.0.0.2", "::1", "10.0.0.2"}, {{"RAILYARD_RAILS", "ib0"}})),
              ElementsAre("lo - > 127.0.0.2", "lo - > ::1", "lo - > 10.0.0.2"));
}

TEST_F(RailPairing, TheKernelChoosesOverUnnumberedLinks) {
  interfaces.push_back({"uplink", 5});
  routes = {{5, "0.0.0.0/0"}};
  EXPECT_THAT(paths_of(pair({"10.9.0.8"})), ElementsAre("default - > 10.9.0.8"));
}

TEST_F(RailPairing, NamedRailsKeepTheirOrderAndMayUseADefaultRoute) {
  EXPECT_THAT(paths_of(pair({"10.0.0.8"}, {{"RAILYARD_RAILS", "o2ib(ib1),tcp(eth0)"}})),
              ElementsAre("ib1 10.0.0.2 > 10.0.0.8", "eth0 192.168.0.5 > 10.0.0.8"));
}

TEST_F(RailPairing, NamedRailsThatCannotWorkAreReported) {
  EXPECT_THAT(refusal([&] { pair({"10.0.0.8"}, {{"RAILYARD_RAILS", "ib{0..2}"}}); }),
              AllOf(HasSubstr("'ib2'"), HasSubstr("lo, eth0, ib0, ib1")));
  EXPECT_THAT(refusal([&] { pair({"10.9.0.8"}, {{"RAILYARD_RAILS", "ib0"}}); }),
              AllOf(HasSubstr("RAILYARD_RAILS"), HasSubstr("http://10.9.0.8")));
  EXPECT_THAT(pair({"fd00::8"}, {{"RAILYARD_RAILS", "ib0,ib1"}}).warnings,
              ElementsAre(HasSubstr("ib1")));
}

TEST_F(RailPairing, AnUnusableEndpointIsLeftOutWhileOthersRemain) {
  const PathSet path_set = pair({"nameless", "fd00::8", "fd09::8"});
  EXPECT_THAT(paths_of(path_set), ElementsAre("ib0 fd00::1 > fd00::8"));
  EXPECT_THAT(path_set.warnings, ElementsAre(HasSubstr("http://nameless does not resolve"),
                                             HasSubstr("route to http://[fd09::8]")));
  EXPECT_THAT(refusal([&] { pair({"nameless", "fd09::8"}); }, ErrorKind::unavailable),
              HasSubstr("nameless"));
}

TEST_F(RailPairing, EveryAddressIsAnEndpointInAnOrderThatAllRanksShare) {
  names["store"] = {"fd09::8", "10.0.0.9", "10.0.0.8"};
  const PathSet path_set = pair({"store"});
  EXPECT_THAT(path_set.endpoints, ElementsAre(Field(&Endpoint::name, "http://store (10.0.0.8)"),
                                              Field(&Endpoint::name, "http://store (10.0.0.9)")));
  EXPECT_THAT(path_set.warnings, IsEmpty());
  EXPECT_THAT(pair({"store"}, {{"RAILYARD_NO_DISCOVERY", "1"}}).endpoints,
              ElementsAre(Field(&Endpoint::name, "http://store")));
}

TEST_F(RailPairing, AProxyTakesOnlyWhatIsNotAttached) {
  EXPECT_THAT(
      paths_of(pair({"outside", "10.9.0.8", "fd00::8", "127.0.0.1"},
                    {{"http_proxy", "http://proxy:3128"}})),
      ElementsAre("lo - > 127.0.0.1", "ib0 fd00::1 > fd00::8", "default - > -", "default - > -"));
}

TEST(Proxy, VariablesAreReadAsCurlReadsThem) {
  const Peer secure{"https", "s3.site.test", 443};
  const Peer plain{"http", "10.1.2.3", 80};
  EXPECT_EQ(proxy_for(secure, {{"HTTPS_PROXY", "a"}, {"all_proxy", "b"}}), "a");
  EXPECT_EQ(proxy_for(plain, {{"HTTP_PROXY", "a"}, {"https_proxy", "b"}}), std::nullopt);

  const auto is_exempt = [](const Peer& peer, const char* patterns) {
    return !proxy_for(peer, {{"all_proxy", "a"}, {"NO_PROXY", patterns}});
  };
  for (const char* patterns : {"*", "x, .SITE.test", "site.test", "s3.site.test."}) {
    EXPECT_TRUE(is_exempt(secure, patterns)) << patterns;
  }
  EXPECT_FALSE(is_exempt(secure, "ite.test,s3,"));
  EXPECT_TRUE(is_exempt(plain, "10.1.0.0/16"));
  EXPECT_FALSE(is_exempt(plain, "10.2.0.0/16,2.3"));
}

TEST(RailList, TakesPlainListsAndLnetNetworks) {
  for (const char* list : {"ib0,ib1,eth0", "ib{0..1} eth0 ib0,", "o2ib(ib0, ib1),tcp1(eth0)",
                           "\"o2ib0 (ib{0...1}), eth0\""}) {
    EXPECT_THAT(parse_rails(list, "--rails"), ElementsAre("ib0", "ib1", "eth0")) << list;
  }
  for (const char* list : {",", "o2ib()", "o2ib(ib0", "ib0)", "a(b(c))", "ib{0..256}"}) {
    EXPECT_THAT(refusal([&] { parse_rails(list, "--rails"); }), HasSubstr("--rails")) << list;
  }
}

}  // namespace
}  // namespace railyard
