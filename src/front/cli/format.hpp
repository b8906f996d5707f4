#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"

namespace railyard::cli {

using Row = std::vector<std::string>;

/// Lines of left-aligned columns. Makes every cell printable.
std::string format_table(const std::vector<Row>& rows, std::string_view indent = "");

inline std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

/// "2025-01-31T09:30:00Z".
std::string format_time(Timestamp time);

/// "95.4 MiB/s".
std::string format_speed(double bytes_per_second);

/// "1 file", "2 files".
std::string format_count(std::uint64_t count, std::string_view noun);

/// "2 files, 512.0 MiB".
std::string format_amount(const Progress& totals);

/// "2 files, 512.0 MiB in 5.4 s (95.4 MiB/s over 4 rails and 4 endpoints)".
std::string format_transfer(const Progress& totals, double seconds);

}  // namespace railyard::cli
