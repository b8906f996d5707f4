#pragma once

#include <string>
#include <vector>

#include "base/config.hpp"
#include "railyard/network.hpp"

namespace railyard {

/// The interfaces that could be rails: those with an address that leads off this host.
std::vector<std::string> usable_interfaces();

/// Addresses are written as "10.1.0.5/24". A name that is no interface, such as "default", has
/// none. Takes several names because the topology, which is slow to load, is loaded for each call.
std::vector<RailInfo> describe_rails(const std::vector<std::string>& names, const Config& config);

}  // namespace railyard
