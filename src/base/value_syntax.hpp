#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/units.hpp"

// Values as people type them. Case is ignored, and so is a space before the unit. Each function
// returns nothing for text that is malformed, negative or too large to hold.
namespace railyard {

/// "4096", "128M", "64 mib", "1.5GB". K and KiB are 1,024 bytes and KB is 1,000, as in GNU's tools.
std::optional<std::uint64_t> parse_size(std::string_view text);

/// "30", "0.5s", "250ms", "1h30m", "2d", "1:30:00". A bare number is seconds.
std::optional<Duration> parse_duration(std::string_view text);

/// "1", "true", "yes", "on", and their opposites.
std::optional<bool> parse_switch(std::string_view text);

}  // namespace railyard
