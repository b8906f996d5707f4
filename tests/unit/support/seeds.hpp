#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

// Sanitized code is many times slower, and a few seeds or steps reach all its lines.
namespace railyard {

#ifdef SANITIZED
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// How many seeds to try.
constexpr std::uint64_t seed_count(std::uint64_t in_full) {
  return is_sanitized ? std::max<std::uint64_t>(in_full / 20, 2) : in_full;
}

/// For a loop that repeats a scene with a fault at each of its steps in turn.
inline constexpr std::size_t step_stride = is_sanitized ? 5 : 1;

}  // namespace railyard
