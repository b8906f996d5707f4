#include "net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "net/path_set.hpp"

namespace railyard {
namespace {

std::filesystem::path in_sysfs(const std::string& interface) {
  return "/sys/class/net/" + interface;
}

unsigned count_bits(const Address& mask) {
  unsigned bits = 0;
  for (const std::uint8_t byte : mask.bytes) bits += std::popcount(byte);
  return bits;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    fail(ErrorKind::failed, "cannot list the network interfaces: {}; allow netlink sockets",
         describe_errno(errno));
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);

  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string_view label = entry->ifa_name;  // "eth0:1" is a second address of eth0.
    const std::string name(label.substr(0, label.find(':')));
    auto interface = std::ranges::find(interfaces, name, &Interface::name);
    if (interface == interfaces.end()) {
      const unsigned index = ::if_nametoindex(name.c_str());
      if (index == 0) continue;
      interface =
          interfaces.insert(interface, {.name = name,
                                        .index = index,
                                        .enabled = (entry->ifa_flags & IFF_UP) != 0,
                                        .loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0});
    }
    const auto address = Address::from_socket(entry->ifa_addr);
    const auto mask = Address::from_socket(entry->ifa_netmask);
    if (address && mask) interface->addresses.push_back({*address, count_bits(*mask)});
  }
  return interfaces;
}

std::vector<std::string> hardware_below(const std::string& interface) {
  std::error_code unseen;
  if (exists(in_sysfs(interface) / "device", unseen)) return {interface};

  constexpr std::string_view link_prefix = "lower_";
  std::vector<std::string> hardware;
  for (std::filesystem::directory_iterator entry(in_sysfs(interface), unseen), end; entry != end;
       entry.increment(unseen)) {
    const std::string link = entry->path().filename();
    if (!link.starts_with(link_prefix)) continue;
    std::ranges::move(hardware_below(link.substr(link_prefix.size())),
                      std::back_inserter(hardware));
  }
  std::ranges::sort(hardware);
  return hardware;
}

std::optional<std::uint64_t> link_mbit(const std::string& interface) {
  std::int64_t speed = 0;
  std::ifstream(in_sysfs(interface) / "speed") >> speed;
  if (speed <= 0) return std::nullopt;
  return speed;
}

bool is_link_up(const std::string& rail) {
  if (rail == kernel_rail) return true;
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket) return true;  // Running out of descriptors says nothing about the link.

  ifreq request{};
  rail.copy(request.ifr_name, sizeof request.ifr_name - 1);
  constexpr int working = IFF_UP | IFF_RUNNING;
  return ::ioctl(socket.get(), SIOCGIFFLAGS, &request) == 0 &&
         (request.ifr_flags & working) == working;
}

}  // namespace railyard
