#include "net/proxy.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace railyard {
namespace {

std::optional<std::string> first_of(const Environment& environment,
                                    std::initializer_list<std::string_view> variables) {
  for (const std::string_view variable : variables) {
    if (auto value = lookup(environment, variable)) return value;
  }
  return std::nullopt;
}

// A pattern is "*", a domain with all that is below it, an address or a network.
bool matches(std::string_view pattern, std::string_view host) {
  if (pattern == "*") return true;
  if (const auto address = Address::parse(host)) {
    const auto network = Prefix::parse(pattern);
    return network && network->contains(*address);
  }
  if (pattern.starts_with('.')) pattern.remove_prefix(1);
  if (pattern.ends_with('.')) pattern.remove_suffix(1);
  if (host.ends_with('.')) host.remove_suffix(1);
  return host == pattern || host.ends_with(std::string(".").append(pattern));
}

}  // namespace

std::optional<std::string> proxy_for(const Peer& peer, const Environment& environment) {
  std::string exempt = lowercase(first_of(environment, {"no_proxy", "NO_PROXY"}).value_or(""));
  std::ranges::replace(exempt, ' ', ',');
  for (const std::string_view pattern : split(exempt, ',')) {
    if (matches(pattern, lowercase(peer.host))) return std::nullopt;
  }
  // There is no HTTP_PROXY, because a web server's clients can set that variable.
  if (peer.scheme == "http") return first_of(environment, {"http_proxy", "all_proxy", "ALL_PROXY"});
  return first_of(environment, {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
}

}  // namespace railyard
