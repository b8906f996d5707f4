#include "net/rail_info.hpp"

#include <algorithm>

#include "net/interfaces.hpp"
#include "net/topology.hpp"

namespace railyard {
namespace {

// Every interface has an IPv6 link-local address, whether or not anybody set it up.
bool is_configured(const Prefix& own) {
  return own.address.family == AF_INET || !own.address.is_link_local();
}

}  // namespace

std::vector<std::string> usable_interfaces() {
  std::vector<std::string> names;
  for (const Interface& interface : list_interfaces()) {
    if (!interface.loopback && std::ranges::any_of(interface.addresses, is_configured)) {
      names.push_back(interface.name);
    }
  }
  return names;
}

std::vector<RailInfo> describe_rails(const std::vector<std::string>& names, const Config& config) {
  const std::vector<Interface> interfaces = list_interfaces();
  const auto topology = Topology::load_for(names, config);

  std::vector<RailInfo> rails;
  for (const std::string& name : names) {
    RailInfo rail{.name = name, .up = is_link_up(name), .link_mbit = link_mbit(name)};
    if (const auto found = std::ranges::find(interfaces, name, &Interface::name);
        found != interfaces.end()) {
      for (const Prefix& own : found->addresses) {
        if (is_configured(own)) rail.addresses.push_back(own.text());
      }
    }
    if (topology) {
      rail.numa_node = topology->numa_node(name);
      rail.nearest_gpu = topology->nearest_gpu(name);
    }
    rails.push_back(std::move(rail));
  }
  return rails;
}

}  // namespace railyard
