#pragma once

#include <optional>
#include <string_view>

#include "railyard/client.hpp"

namespace railyard::cli {

/// Parses "2025-01-31T09:30:00Z" and ISO 8601's other forms, "@1738315800", "+2h", or "21:00" (its
/// next occurrence). A time with no zone is local. Returns nothing if the text is malformed, or the
/// time is too far ahead.
std::optional<Timestamp> parse_time(std::string_view text, Timestamp now);

}  // namespace railyard::cli
