#include "net/address_refresher.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "railyard/error.hpp"

namespace railyard {
namespace {

// The longest pause lets a request meet a new address within the default timeout.
constexpr Duration min_pause_while_sick = 1s;
constexpr Duration max_pause_while_sick = 15s;

// Going round, so that a sick endpoint gets to try each address.
Address next_address(const std::set<Address>& addresses, const Address& after) {
  const auto next = addresses.upper_bound(after);
  return next == addresses.end() ? *addresses.begin() : *next;
}

// Nothing if the rail does not lead there, which leaves the way to the kernel.
std::optional<Address> source_towards(const Address& address, const Rail& rail,
                                      const PathSet& found) {
  const auto path = std::ranges::find_if(found.paths, [&](const Path& each) {
    return found.rails[each.rail].name == rail.name &&
           found.endpoints[each.endpoint].address == address;
  });
  return path == found.paths.end() ? std::nullopt : path->source;
}

}  // namespace

AddressRefresher::AddressRefresher(const PathSet& path_set, LookUp look_up, const Runtime& runtime)
    : look_up_(std::move(look_up)),
      runtime_(runtime),
      current_(std::make_shared<const PathSet>(path_set)) {
  for (std::size_t number = 0; number < path_set.endpoints.size(); ++number) {
    const Endpoint& endpoint = path_set.endpoints[number];
    if (!endpoint.address || Address::parse(endpoint.peer.host)) continue;
    if (names_.empty() || names_.back().peer != endpoint.peer)
      names_.push_back({endpoint.peer, {}, runtime.now(), min_pause_while_sick});
    names_.back().endpoints.push_back(number);
  }
}

std::shared_ptr<const PathSet> AddressRefresher::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void AddressRefresher::refresh(const std::vector<bool>& sick, const std::stop_token& stop) {
  for (Name& name : names_) {
    const bool is_sick =
        std::ranges::any_of(name.endpoints, [&](std::size_t number) { return sick[number]; });
    if (!is_sick) name.pause_while_sick = min_pause_while_sick;
    if (runtime_.now() - name.looked_up < (is_sick ? name.pause_while_sick : interval)) continue;
    if (stop.stop_requested()) return;
    try {
      move_endpoints(name, look_up_(name.peer), sick);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the store may outlast its resolver.
    }
    name.looked_up = runtime_.now();
    name.pause_while_sick = std::min(2 * name.pause_while_sick, max_pause_while_sick);
  }
}

void AddressRefresher::move_endpoints(const Name& name, const PathSet& found,
                                      const std::vector<bool>& sick) {
  std::set<Address> listed;
  for (const Endpoint& endpoint : found.endpoints) {
    if (endpoint.address) listed.insert(*endpoint.address);
  }
  if (listed.empty()) return;

  auto paths = std::make_shared<PathSet>(*current());
  std::set<Address> unused = listed;
  // Endpoints that must move come first. Those that are sick, or share an address, take the rest.
  std::vector<std::size_t> movers;
  for (const std::size_t number : name.endpoints) {
    const Address address = paths->endpoints[number].address.value();
    if (!listed.contains(address)) {
      movers.insert(movers.begin(), number);
    } else if (unused.erase(address) == 0 || sick[number]) {
      movers.push_back(number);
    }
  }
  for (const std::size_t number : movers) {
    Address& address = paths->endpoints[number].address.value();
    if (unused.empty() && listed.contains(address)) continue;
    address = next_address(unused.empty() ? listed : unused, address);
    unused.erase(address);
    for (Path& path : paths->paths) {
      if (path.endpoint == number)
        path.source = source_towards(address, paths->rails[path.rail], found);
    }
  }
  const std::lock_guard lock(mutex_);
  current_ = std::move(paths);
}

}  // namespace railyard
