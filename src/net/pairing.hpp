#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "net/interfaces.hpp"
#include "net/path_set.hpp"
#include "net/routes.hpp"

namespace railyard {

/// All that pairing needs to know about a machine, so that a test can describe one.
struct Host {
  std::vector<Interface> interfaces;
  std::function<std::optional<Route>(const RouteQuery&)> find_route;
  std::function<std::vector<Address>(const std::string&)> resolve;
};

/// Decides which rails lead to which addresses of the peers, and leaves the distances at zero.
/// Rails come in the host's order, or that of --rails; endpoints in that of the peers.
PathSet pair_rails(const std::vector<Peer>& peers, const Host& host, const Config& config);

}  // namespace railyard
