#include "net/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/fork_guard.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

// An IPv4-mapped address such as ::ffff:10.0.0.1 travels as IPv4, so it is routed and compared as
// IPv4.
Address unmapped(const Address& address) {
  constexpr Prefix mapped{{AF_INET6, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}}, 96};
  if (!mapped.contains(address)) return address;
  return {AF_INET, {address.bytes[12], address.bytes[13], address.bytes[14], address.bytes[15]}};
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  Address address{.family = text.find(':') == std::string_view::npos ? AF_INET : AF_INET6};
  if (::inet_pton(address.family, std::string(text).c_str(), address.bytes.data()) != 1) {
    return std::nullopt;
  }
  return unmapped(address);
}

std::optional<Address> Address::from_socket(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  Address result{.family = address->sa_family};
  if (result.family == AF_INET) {
    std::memcpy(result.bytes.data(), &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  } else if (result.family == AF_INET6) {
    std::memcpy(result.bytes.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr,
                16);
  } else {
    return std::nullopt;
  }
  return unmapped(result);
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  ::inet_ntop(family, bytes.data(), buffer.data(), buffer.size());
  return buffer.data();
}

bool Address::is_loopback() const {
  if (family == AF_INET) return bytes[0] == IN_LOOPBACKNET;
  return std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

bool Address::is_link_local() const {
  constexpr Prefix ipv4{{AF_INET, {169, 254}}, 16};
  constexpr Prefix ipv6{{AF_INET6, {0xfe, 0x80}}, 10};
  return ipv4.contains(*this) || ipv6.contains(*this);
}

socklen_t Address::to_socket(sockaddr_storage& storage, std::uint16_t port) const {
  storage = {};
  if (family == AF_INET) {
    sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&ipv4.sin_addr, bytes.data(), size_bytes());
    std::memcpy(&storage, &ipv4, sizeof ipv4);
    return sizeof ipv4;
  }
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&ipv6.sin6_addr, bytes.data(), size_bytes());
  std::memcpy(&storage, &ipv6, sizeof ipv6);
  return sizeof ipv6;
}

std::optional<Prefix> Prefix::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  const std::uint64_t longest = 8 * address->size_bytes();
  const auto length =
      slash == std::string_view::npos ? longest : parse_unsigned(text.substr(slash + 1));
  if (!length || *length > longest) return std::nullopt;
  return Prefix{*address, static_cast<unsigned>(*length)};
}

std::string Prefix::text() const { return fmt::format("{}/{}", address.text(), length_bits); }

bool Prefix::contains(const Address& other) const {
  const std::size_t whole_bytes = length_bits / 8;
  const unsigned odd_bits = length_bits % 8;
  return other.family == address.family &&
         std::memcmp(address.bytes.data(), other.bytes.data(), whole_bytes) == 0 &&
         (odd_bits == 0 ||
          (address.bytes[whole_bytes] ^ other.bytes[whole_bytes]) >> (8 - odd_bits) == 0);
}

std::vector<Address> resolve(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const ForkGuard guard;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);

  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const auto address = Address::from_socket(entry->ai_addr);
    if (address && std::ranges::count(addresses, *address) == 0) addresses.push_back(*address);
  }
  return addresses;
}

}  // namespace railyard
