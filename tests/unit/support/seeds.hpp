#pragma once

#include <algorithm>
#include <cstdint>

namespace railyard {

/// How many seeds to try. Sanitized code is many times slower, and a few seeds reach all its lines.
constexpr std::uint64_t seed_count(std::uint64_t in_full) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return std::max<std::uint64_t>(in_full / 20, 2);
#else
  return in_full;
#endif
}

}  // namespace railyard
