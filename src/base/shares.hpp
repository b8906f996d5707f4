#pragma once

#include <algorithm>
#include <vector>

#include "railyard/monitor.hpp"

namespace railyard {

/// Adds each share's bytes to the sum of the same name. New names go at the end.
inline void add_shares(std::vector<Share>& sums, const std::vector<Share>& shares) {
  for (const Share& share : shares) {
    auto sum = std::ranges::find(sums, share.name, &Share::name);
    if (sum == sums.end()) sum = sums.insert(sum, {share.name});
    sum->bytes += share.bytes;
  }
}

}  // namespace railyard
