#include "net/routes.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>

#include "base/error.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

[[noreturn]] void fail_netlink(int code) {
  fail(ErrorKind::failed, "cannot read the routing tables: {}; allow netlink sockets",
       describe_errno(code));
}

template <class Plain>
std::string_view bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Copies the bytes into a value, padded with zeros if there are too few.
template <class Plain>
Plain read_as(std::string_view bytes) {
  Plain value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string_view after(std::string_view bytes, std::size_t length) {
  return bytes.substr(std::min<std::size_t>(RTA_ALIGN(length), bytes.size()));
}

// All that is sent here is a multiple of four bytes long, so it needs no padding.
void add_attribute(std::string& message, std::uint16_t type, std::string_view payload) {
  const rtattr header{static_cast<std::uint16_t>(RTA_LENGTH(payload.size())), type};
  message.append(bytes_of(header)).append(payload);
}

std::map<std::uint16_t, std::string_view> parse_attributes(std::string_view bytes) {
  std::map<std::uint16_t, std::string_view> attributes;
  for (;;) {
    const auto header = read_as<rtattr>(bytes);
    if (header.rta_len < sizeof header) return attributes;
    attributes[header.rta_type] = after(bytes.substr(0, header.rta_len), sizeof header);
    bytes = after(bytes, header.rta_len);
  }
}

std::string make_request(const RouteQuery& query) {
  const Address& destination = query.destination;
  const auto bits = static_cast<std::uint8_t>(8 * destination.size_bytes());
  // Given an interface and no route, a plain IPv4 lookup takes the destination to be on the link.
  // FIB_MATCH asks for the table's entry instead, and fails if there is none.
  const rtmsg route{
      .rtm_family = static_cast<std::uint8_t>(destination.family),
      .rtm_dst_len = bits,
      .rtm_src_len = query.source ? bits : std::uint8_t{0},
      .rtm_flags = RTM_F_FIB_MATCH | (destination.family == AF_INET ? RTM_F_LOOKUP_TABLE : 0U)};

  std::string body(bytes_of(route));
  add_attribute(body, RTA_DST, bytes_of(destination.bytes).substr(0, destination.size_bytes()));
  if (query.source) {
    add_attribute(body, RTA_SRC, bytes_of(query.source->bytes).substr(0, destination.size_bytes()));
  }
  if (query.interface_index != 0) add_attribute(body, RTA_OIF, bytes_of(query.interface_index));

  const nlmsghdr header{.nlmsg_len = static_cast<std::uint32_t>(NLMSG_LENGTH(body.size())),
                        .nlmsg_type = RTM_GETROUTE,
                        .nlmsg_flags = NLM_F_REQUEST};
  return std::string(bytes_of(header)) + body;
}

struct Hop {
  unsigned interface_index = 0;
  std::string_view gateway;
};

std::vector<Hop> hops_of(std::map<std::uint16_t, std::string_view>& attributes) {
  std::string_view several = attributes[RTA_MULTIPATH];
  if (several.empty()) return {{read_as<unsigned>(attributes[RTA_OIF]), attributes[RTA_GATEWAY]}};

  std::vector<Hop> hops;
  for (;;) {
    const auto hop = read_as<rtnexthop>(several);
    if (hop.rtnh_len < sizeof hop) return hops;
    auto nested = parse_attributes(after(several.substr(0, hop.rtnh_len), sizeof hop));
    hops.push_back({static_cast<unsigned>(hop.rtnh_ifindex), nested[RTA_GATEWAY]});
    several = after(several, hop.rtnh_len);
  }
}

std::optional<Route> parse_reply(std::string_view reply, const RouteQuery& query) {
  if (read_as<nlmsghdr>(reply).nlmsg_type != RTM_NEWROUTE) return std::nullopt;
  const std::string_view body = after(reply, sizeof(nlmsghdr));
  const auto entry = read_as<rtmsg>(body);
  if (entry.rtm_type != RTN_UNICAST && entry.rtm_type != RTN_LOCAL) return std::nullopt;

  auto attributes = parse_attributes(after(body, sizeof entry));
  for (const Hop& hop : hops_of(attributes)) {
    if (query.interface_index != 0 && hop.interface_index != query.interface_index) continue;
    Route route{.prefix_bits = entry.rtm_dst_len,
                .in_main_table = entry.rtm_table == RT_TABLE_MAIN};
    if (!hop.gateway.empty()) {
      route.gateway = {entry.rtm_family, read_as<decltype(Address::bytes)>(hop.gateway)};
    }
    return route;
  }
  return std::nullopt;
}

}  // namespace

KernelRoutes::KernelRoutes()
    : socket_(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) {
  if (!socket_) fail_netlink(errno);
}

std::optional<Route> KernelRoutes::find(const RouteQuery& query) const {
  if (auto route = ask(query)) return route;
  // With a source, an IPv6 lookup treats the interface as a hint, which a bound socket does not.
  if (query.destination.family != AF_INET6 || !query.source) return std::nullopt;
  return ask({.destination = query.destination, .interface_index = query.interface_index});
}

std::optional<Route> KernelRoutes::ask(const RouteQuery& query) const {
  const std::string request = make_request(query);
  if (TEMP_FAILURE_RETRY(::send(socket_.get(), request.data(), request.size(), 0)) < 0) {
    fail_netlink(errno);
  }
  std::array<char, 8 * kib> reply{};
  const ssize_t length = TEMP_FAILURE_RETRY(::recv(socket_.get(), reply.data(), reply.size(), 0));
  if (length < 0) fail_netlink(errno);
  return parse_reply({reply.data(), static_cast<std::size_t>(length)}, query);
}

}  // namespace railyard
