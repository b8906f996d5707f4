#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// An IPv4 or IPv6 address.
struct Address {
  int family = AF_INET;
  std::array<std::uint8_t, 16> bytes{};

  /// Parses a numeric address. Does not resolve host names.
  static std::optional<Address> parse(std::string_view text);
  static std::optional<Address> from_socket(const sockaddr* address);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_link_local() const;
  /// 4 or 16.
  [[nodiscard]] std::size_t size_bytes() const { return family == AF_INET ? 4 : 16; }
  /// Fills in a socket address and returns its length.
  socklen_t to_socket(sockaddr_storage& storage, std::uint16_t port = 0) const;

  auto operator<=>(const Address&) const = default;
};

/// An address, and how many of its leading bits name its network.
struct Prefix {
  Address address;
  unsigned length_bits = 0;

  /// "10.1.0.5/24". A bare address is a network of one.
  static std::optional<Prefix> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool contains(const Address& other) const;
};

/// Every address of a host name, once each, in the resolver's order. Empty if it has none.
std::vector<Address> resolve(const std::string& host);

}  // namespace railyard
