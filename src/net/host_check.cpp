#include "net/host_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "base/text.hpp"

namespace railyard {
namespace {

constexpr int strict = 1;
constexpr int loose = 2;

int in_effect(const Sysctl& sysctl, const std::string& interface, const std::string& setting) {
  return std::max(sysctl("all", setting), sysctl(interface, setting));
}

// The names of the rails with an IPv4 path that satisfies `is_such`. IPv6 has neither ARP nor
// rp_filter.
std::vector<std::string> ipv4_rails_with(const PathSet& path_set, const auto& is_such) {
  std::vector<std::string> names;
  for (const Path& path : path_set.paths) {
    const std::string& name = path_set.rails[path.rail].name;
    if (!path.source || path.source->family != AF_INET || path.source->is_loopback()) continue;
    if (std::ranges::count(names, name) == 0 && is_such(path, name)) names.push_back(name);
  }
  return names;
}

}  // namespace

int read_sysctl(const std::string& interface, const std::string& setting) {
  int value = 0;
  std::ifstream(fmt::format("/proc/sys/net/ipv4/conf/{}/{}", interface, setting)) >> value;
  return value;
}

std::optional<Finding> check_rp_filter(const PathSet& path_set, const Sysctl& sysctl) {
  const auto rails = ipv4_rails_with(path_set, [&](const Path& path, const std::string& rail) {
    return std::ranges::count(path_set.paths, path.endpoint, &Path::endpoint) > 1 &&
           in_effect(sysctl, rail, "rp_filter") == strict;
  });
  if (rails.empty()) return std::nullopt;

  std::string fix = "sudo sysctl -w";
  for (std::string rail : rails) {
    std::ranges::replace(rail, '.', '/');  // As sysctl spells a VLAN's name.
    fix += fmt::format(" net.ipv4.conf.{}.rp_filter={}", rail, loose);
  }
  return Finding{.problem = fmt::format("rp_filter is strict on {}, so the kernel drops replies "
                                        "there unless its own route to the endpoint is that rail",
                                        join(rails, ", ")),
                 .fix = fix};
}

std::optional<Finding> check_arp(const PathSet& path_set, const std::vector<Interface>& interfaces,
                                 const Sysctl& sysctl) {
  const auto rails = ipv4_rails_with(path_set, [&](const Path& path, const std::string& rail) {
    const auto holds_source = [&](const Prefix& subnet) { return subnet.contains(*path.source); };
    return std::ranges::any_of(interfaces, [&](const Interface& other) {
      return other.name != rail && other.enabled && !other.loopback &&
             std::ranges::any_of(other.addresses, holds_source) &&
             in_effect(sysctl, other.name, "arp_ignore") == 0 &&
             in_effect(sysctl, other.name, "arp_filter") == 0;
    });
  });
  if (rails.empty()) return std::nullopt;
  return Finding{
      .problem = fmt::format("other NICs in the same subnet answer ARP for {}, so replies may "
                             "arrive on the wrong NIC",
                             join(rails, ", ")),
      .fix = "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2"};
}

std::optional<Finding> check_loopback(const PathSet& path_set, const Launch& launch) {
  if (launch.nodes.value_or(launch.size) < 2) return std::nullopt;
  const auto local = std::ranges::find_if(path_set.endpoints, [](const Endpoint& endpoint) {
    return endpoint.address && endpoint.address->is_loopback();
  });
  if (local == path_set.endpoints.end()) return std::nullopt;

  const std::string job =
      launch.nodes ? fmt::format("each of this job's {} nodes", *launch.nodes)
                   : fmt::format("if this job's {} ranks are on several nodes, each", launch.size);
  return Finding{
      .problem = fmt::format("endpoint {} is a loopback address: {} will talk to itself",
                             local->name, job),
      .fix = fmt::format("unless every node runs a gateway of the one store, name a host that all "
                         "can reach: --endpoints {}://HOST:{}",
                         local->peer.scheme, local->peer.port)};
}

}  // namespace railyard
