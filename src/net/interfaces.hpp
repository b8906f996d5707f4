#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "net/address.hpp"

namespace railyard {

struct Interface {
  std::string name;
  unsigned index = 0;
  std::vector<Prefix> addresses;
  bool enabled = true;  ///< By the administrator; it may still lack a carrier.
  bool loopback = false;
};

/// All interfaces of this network namespace, with or without an address, in the kernel's order.
std::vector<Interface> list_interfaces();

/// The hardware interfaces that carry an interface's packets: itself, or those below a VLAN, a bond
/// or a bridge. Empty for one that is only software.
std::vector<std::string> hardware_below(const std::string& interface);

/// The nominal speed, if the driver knows one.
std::optional<std::uint64_t> link_mbit(const std::string& interface);

}  // namespace railyard
