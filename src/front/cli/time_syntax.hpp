#pragma once

#include <optional>
#include <string_view>

#include "base/units.hpp"
#include "railyard/client.hpp"

// Times as people type them. Each function returns nothing for text that is malformed or too large.
namespace railyard::cli {

/// "90", "2.5m", "1h30m", "2d", "1:30:00".
std::optional<Duration> parse_span(std::string_view text);

/// "2025-01-31T09:30:00Z" and ISO 8601's other forms, "@1738315800", "+2h", or the next "21:00".
/// With no zone, a time is local.
std::optional<Timestamp> parse_time(std::string_view text, Timestamp now);

}  // namespace railyard::cli
