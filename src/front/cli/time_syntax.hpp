#pragma once

#include <optional>
#include <string_view>

#include "railyard/client.hpp"

namespace railyard::cli {

/// "2025-01-31T09:30:00Z" and ISO 8601's other forms, "@1738315800", "+2h", or the next "21:00".
/// With no zone, a time is local. Nothing for text that is malformed, or too far ahead.
std::optional<Timestamp> parse_time(std::string_view text, Timestamp now);

}  // namespace railyard::cli
