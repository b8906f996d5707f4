#pragma once

#include <chrono>
#include <cstdint>

namespace railyard {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;
using std::chrono_literals::operator""ms;  // NOLINT(misc-unused-using-decls)
using std::chrono_literals::operator""s;   // NOLINT(misc-unused-using-decls)

constexpr std::uint64_t divide_up(std::uint64_t amount, std::uint64_t unit) {
  return amount / unit + (amount % unit == 0 ? 0 : 1);
}

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

constexpr Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace railyard
