#include "base/event.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "railyard/text.hpp"

namespace railyard {

std::string format_rate(std::uint64_t bytes, Duration duration) {
  const double seconds = to_seconds(std::max<Duration>(duration, std::chrono::microseconds(1)));
  return fmt::format("{} in {:.2f} s ({}/s)", format_size(bytes), seconds,
                     format_size(static_cast<std::uint64_t>(static_cast<double>(bytes) / seconds)));
}

}  // namespace railyard
