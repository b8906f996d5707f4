#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "net/interfaces.hpp"
#include "net/path_set.hpp"
#include "railyard/network.hpp"

// Checks for faults in the network set-up of a host that has several NICs. The checks need no
// privilege; the fixes need root.
namespace railyard {

/// The value of net.ipv4.conf.INTERFACE.SETTING; 0 if it cannot be read.
using Sysctl = std::function<int(const std::string& interface, const std::string& setting)>;
int read_sysctl(const std::string& interface, const std::string& setting);

/// Finds a strict rp_filter on a rail that shares an endpoint with another rail.
std::optional<Finding> check_rp_filter(const PathSet& path_set, const Sysctl& sysctl);

/// Finds a rail whose address another NIC on its subnet would answer ARP for.
std::optional<Finding> check_arp(const PathSet& path_set, const std::vector<Interface>& interfaces,
                                 const Sysctl& sysctl);

/// Finds a loopback endpoint in a job that has, or may have, several nodes.
std::optional<Finding> check_loopback(const PathSet& path_set, const Launch& launch);

}  // namespace railyard
