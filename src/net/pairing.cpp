#include "net/pairing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "net/proxy.hpp"
#include "net/rail_list.hpp"

namespace railyard {
namespace {

constexpr std::string_view loopback_rail = "lo";

// Why an interface leads to an address, from the weakest reason to the strongest.
enum class RouteKind : std::uint8_t { default_route, own_default_route, own_route, same_network };

// A route to an endpoint through one rail.
struct RailRoute {
  std::string rail;
  std::optional<Address> source;
  RouteKind kind = RouteKind::own_route;
  bool enabled = true;
};

struct Target {
  Endpoint endpoint;
  std::vector<RailRoute> routes;
};

RouteKind route_kind_of(const Route& route) {
  if (route.prefix_bits > 0) return RouteKind::own_route;
  return route.in_main_table ? RouteKind::default_route : RouteKind::own_default_route;
}

std::vector<Interface> named_interfaces(const Host& host, const Settings::Value& list) {
  std::vector<Interface> chosen;
  for (const std::string& name : parse_rails(list.text, list.origin)) {
    const auto found = std::ranges::find(host.interfaces, name, &Interface::name);
    if (found == host.interfaces.end()) {
      std::vector<std::string> names;
      for (const Interface& interface : host.interfaces) names.push_back(interface.name);
      fail(ErrorKind::invalid, "{}: this host has no interface '{}'; choose among {}", list.origin,
           name, join(names, ", "));
    }
    chosen.push_back(*found);
  }
  return chosen;
}

class Pairing {
 public:
  Pairing(const Host& host, const Config& config)
      : host_(host),
        config_(config),
        rail_list_(config.settings.get("rails")),
        candidates_(rails_are_named() ? named_interfaces(host, rail_list_) : host.interfaces) {}

  void add(const Peer& peer) {
    const std::vector<Address> addresses = host_.resolve(peer.host);
    const auto nearby = [&](const Address& address) { return is_nearby(address); };
    if (proxy_for(peer, config_.settings.environment()) &&
        std::ranges::none_of(addresses, nearby)) {
      targets_.push_back({{peer.url(), peer, std::nullopt}, {{std::string(kernel_rail)}}});
    } else if (addresses.empty()) {
      left_out_.push_back(fmt::format("the host name of {} does not resolve", peer.url()));
    } else {
      add_addresses(peer, addresses);
    }
  }

  [[nodiscard]] PathSet finish() const {
    if (targets_.empty()) fail_without_paths();
    PathSet path_set;
    for (const Interface& interface : candidates_) add_rail(path_set, interface.name);
    add_rail(path_set, loopback_rail);
    add_rail(path_set, kernel_rail);
    for (const Target& target : targets_) path_set.endpoints.push_back(target.endpoint);

    for (const std::string& reason : left_out_) {
      path_set.warnings.push_back(reason + "; going on without it");
    }
    for (const Interface& interface : candidates_) {
      if (rails_are_named() && !has_rail(path_set, interface.name)) {
        path_set.warnings.push_back(
            fmt::format("the rail {} leads to no endpoint; going on without it", interface.name));
      }
    }
    return path_set;
  }

 private:
  [[nodiscard]] bool rails_are_named() const { return !rail_list_.text.empty(); }

  template <class Test>
  [[nodiscard]] bool any_own_address(const Test& test) const {
    return std::ranges::any_of(host_.interfaces, [&](const Interface& interface) {
      return std::ranges::any_of(interface.addresses, test);
    });
  }

  [[nodiscard]] bool is_this_host(const Address& address) const {
    const bool unspecified = address == Address{.family = address.family};
    return address.is_loopback() || unspecified ||
           any_own_address([&](const Prefix& own) { return own.address == address; });
  }

  [[nodiscard]] bool is_nearby(const Address& address) const {
    return is_this_host(address) ||
           any_own_address([&](const Prefix& own) { return own.contains(address); });
  }

  [[nodiscard]] std::optional<RailRoute> route_through(const Interface& interface,
                                                       const Address& destination) const {
    // No route is asked for here: an interface that is down has none, but may come back.
    for (const Prefix& own : interface.addresses) {
      if (own.contains(destination)) {
        return RailRoute{interface.name, own.address, RouteKind::same_network, interface.enabled};
      }
    }

    std::optional<RailRoute> best;
    std::pair<RouteKind, bool> best_merit;
    for (const Prefix& own : interface.addresses) {
      if (own.address.family != destination.family || own.address.is_link_local()) continue;
      const auto route = host_.find_route({destination, own.address, interface.index});
      if (!route) continue;
      // If the interface has several addresses, prefer the one on the gateway's network, which
      // replies are sure to reach.
      const std::pair merit(route_kind_of(*route), route->gateway && own.contains(*route->gateway));
      if (best && merit <= best_merit) continue;
      best = RailRoute{interface.name, own.address, merit.first};
      best_merit = merit;
    }
    return best;
  }

  [[nodiscard]] std::vector<RailRoute> routes_to(const Address& destination) const {
    if (is_this_host(destination)) return {{std::string(loopback_rail)}};

    std::vector<RailRoute> routes;
    for (const Interface& interface : candidates_) {
      if (interface.loopback) continue;
      if (auto route = route_through(interface, destination)) routes.push_back(std::move(*route));
    }
    if (rails_are_named()) return routes;

    // If a dedicated network reaches the store, the default route is taken to be the management
    // network, and is not used.
    const auto is_dedicated = [](const RailRoute& route) {
      return route.enabled && route.kind >= RouteKind::own_route;
    };
    if (std::ranges::any_of(routes, is_dedicated)) {
      std::erase_if(routes,
                    [](const RailRoute& route) { return route.kind == RouteKind::default_route; });
    }
    // A host that is routed over unnumbered links has a route, but no rail with an address.
    if (routes.empty() && host_.find_route({.destination = destination})) {
      routes.push_back({std::string(kernel_rail)});
    }
    return routes;
  }

  void add_addresses(const Peer& peer, std::vector<Address> addresses) {
    const bool discovery = config_.policy.discovery;
    // Resolvers rotate their answers, but all ranks must number the endpoints alike.
    std::ranges::sort(addresses);

    std::vector<Address> reached;
    std::vector<Address> unreached;
    const auto name_of = [&](const Address& address) {
      if (!discovery || addresses.size() == 1) return peer.url();
      return fmt::format("{} ({})", peer.url(), address.text());
    };
    for (const Address& address : addresses) {
      std::vector<RailRoute> routes = routes_to(address);
      (routes.empty() ? unreached : reached).push_back(address);
      if (routes.empty()) continue;
      targets_.push_back({{name_of(address), peer, address}, std::move(routes)});
      if (!discovery) return;
    }

    if (reached.empty()) {
      left_out_.push_back(fmt::format("no rail has a route to {}", peer.url()));
      some_lack_a_route_ = true;
    }
    for (const Address& address : unreached) {
      // No warning for an address family that this host does not reach at all, as without IPv6.
      if (std::ranges::count(reached, address.family, &Address::family) == 0) continue;
      left_out_.push_back(fmt::format("no rail has a route to {}", name_of(address)));
    }
  }

  static bool has_rail(const PathSet& path_set, std::string_view name) {
    return std::ranges::count(path_set.rails, name, &Rail::name) > 0;
  }

  // Adds the rail with its paths, if it has any.
  void add_rail(PathSet& path_set, std::string_view name) const {
    if (has_rail(path_set, name)) return;
    const std::size_t paths_before = path_set.paths.size();
    for (std::size_t endpoint = 0; endpoint < targets_.size(); ++endpoint) {
      for (const RailRoute& route : targets_[endpoint].routes) {
        if (route.rail == name)
          path_set.paths.push_back({path_set.rails.size(), endpoint, route.source});
      }
    }
    if (path_set.paths.size() > paths_before) path_set.rails.push_back({std::string(name), {}});
  }

  [[noreturn]] void fail_without_paths() const {
    std::string reason = left_out_.empty() ? "there is no endpoint" : left_out_.front();
    if (left_out_.size() > 1) {
      reason += fmt::format(", and no other of the {} endpoints can be used", left_out_.size());
    }
    if (rails_are_named() && some_lack_a_route_) {
      fail(ErrorKind::invalid, "{} is '{}', but {}; name other interfaces, or leave it unset",
           rail_list_.origin, rail_list_.text, reason);
    }
    fail(ErrorKind::unavailable, "{}; check the endpoints and this host's network", reason);
  }

  const Host& host_;
  const Config& config_;
  Settings::Value rail_list_;
  std::vector<Interface> candidates_;
  std::vector<Target> targets_;
  std::vector<std::string> left_out_;
  bool some_lack_a_route_ = false;
};

}  // namespace

PathSet pair_rails(const std::vector<Peer>& peers, const Host& host, const Config& config) {
  Pairing pairing(host, config);
  for (const Peer& peer : peers) pairing.add(peer);
  return pairing.finish();
}

}  // namespace railyard
