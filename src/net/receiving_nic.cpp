#include "net/receiving_nic.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

bool connects(const PathSet& path_set, const Path& path, const std::string& device,
              Duration timeout) {
  const Endpoint& endpoint = path_set.endpoints[path.endpoint];
  if (!path.source || !endpoint.address) return false;
  const Descriptor socket(
      ::socket(path.source->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return false;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, device.c_str(),
               static_cast<socklen_t>(device.size()));

  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  if (::bind(socket.get(), address, path.source->to_socket(storage)) != 0) return false;
  socklen_t length = endpoint.address->to_socket(storage, endpoint.peer.port);
  if (::connect(socket.get(), address, length) == 0) return true;
  pollfd watched{.fd = socket.get(), .events = POLLOUT};
  ::poll(&watched, 1, static_cast<int>(timeout / 1ms));
  return ::getpeername(socket.get(), address, &length) == 0;
}

}  // namespace

Received read_received() {
  // Unlike /sys/class/net, this always shows the caller's own network namespace.
  std::ifstream table("/proc/thread-self/net/dev");
  Received received;
  for (std::string line; std::getline(table, line);) {
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    const std::string name(trim(std::string_view(line).substr(0, colon)));
    std::istringstream(line.substr(colon + 1)) >> received[name];
  }
  return received;
}

std::optional<std::string> wrong_receiver(const std::string& rail, std::uint64_t bytes,
                                          const Received& before, const Received& after) {
  const auto gain = [&](const Received::value_type& count) {
    const auto earlier = before.find(count.first);
    return earlier == before.end() ? 0 : count.second - std::min(count.second, earlier->second);
  };
  const auto own = after.find(rail);
  if (own == after.end() || gain(*own) >= bytes / 2) return std::nullopt;
  const auto busiest = std::ranges::max_element(after, {}, gain);
  return gain(*busiest) >= bytes / 2 ? std::optional(busiest->first) : std::nullopt;
}

bool answers_only_elsewhere(const PathSet& path_set, const Path& path, Duration timeout) {
  return connects(path_set, path, "", timeout) &&
         !connects(path_set, path, path_set.rails[path.rail].name, timeout);
}

Finding wrong_nic_finding(const PathSet& path_set, const Path& path, const std::string& receiver) {
  const std::string& rail = path_set.rails[path.rail].name;
  const Address source = path.source.value_or(Address{});
  return {.problem = fmt::format("replies to {} ({}) from {} arrive on the wrong NIC{}", rail,
                                 source.text(), path_set.endpoints[path.endpoint].name,
                                 receiver.empty() ? "" : ", " + receiver),
          .fix = fmt::format(
              "{}on the gateway or the last router: sudo ip neighbour flush to {}, and check its "
              "route to that address",
              source.family == AF_INET ? "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 "
                                         "net.ipv4.conf.all.arp_announce=2; then "
                                       : "",
              source.text())};
}

}  // namespace railyard
