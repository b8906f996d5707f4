#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/config.hpp"
#include "net/address.hpp"

namespace railyard {

/// How far a rail is from where the data lies. Less is nearer, and the GPU counts first.
struct Distance {
  unsigned gpu = 0;   ///< 0 for all rails without --gpu.
  unsigned numa = 0;  ///< Raised to --numa-range, so that rails within the range are equal.

  auto operator<=>(const Distance&) const = default;
};

inline constexpr std::string_view kernel_rail = "default";

struct Rail {
  /// The interface's name, or "default" where the kernel or a proxy chooses the route.
  std::string name;
  Distance distance;
  std::vector<unsigned> near_cpus;  ///< Those of the NIC's NUMA node, if it has one.
};

/// A gateway as the user named it.
struct Peer {
  std::string scheme;
  std::string host;  ///< An IPv6 address is without brackets.
  std::uint16_t port = 0;
  std::string path;  ///< Encoded. Empty, or with a slash at its start and none at its end.

  /// "host:port" as in a Host header: without the scheme's default port.
  [[nodiscard]] std::string authority() const;
  [[nodiscard]] std::string url() const;

  bool operator==(const Peer&) const = default;
};

/// One address of a peer.
struct Endpoint {
  std::string name;  ///< The URL, and the address too if the peer has several.
  Peer peer;
  std::optional<Address> address;  ///< Unset: left to the HTTP library, or to a proxy.
};

struct Path {
  std::size_t rail = 0;
  std::size_t endpoint = 0;
  std::optional<Address> source;  ///< The address to bind, with the rail's device. Unset: none.
};

/// Everything that can carry a request to one store. Each rail and endpoint is on some path.
struct PathSet {
  std::vector<Rail> rails;
  std::vector<Endpoint> endpoints;
  std::vector<Path> paths;
  std::vector<std::string> warnings;  ///< What was left out, and why.
};

/// Finds the addresses of the peers, the interfaces that lead to each, and how near those are.
/// Reads the setting "rails" and the proxy variables. Sends nothing but name lookups.
PathSet discover_paths(const std::vector<Peer>& peers, const Config& config);

/// As discover_paths(), for one peer and without the rails' distances.
PathSet look_up_paths(const Peer& peer, const Config& config);

/// False if the interface is down, has lost its carrier or has gone. True for "default".
bool is_link_up(const std::string& rail);

}  // namespace railyard
