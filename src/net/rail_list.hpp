#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

inline constexpr std::size_t max_rails = 256;

/// The interfaces in "ib0,ib1", "ib{0..3}" or LNet's "o2ib(ib0,ib1),tcp1(eth0)", once each and in
/// order. LNet's network names are dropped, since the routes say what reaches what. Never empty.
std::vector<std::string> parse_rails(std::string_view list, std::string_view origin);

}  // namespace railyard
