#pragma once

#include <string>
#include <string_view>

namespace railyard::cli::report {

/// Text that stays text, in an element or in a quoted attribute.
std::string escaped(std::string_view text);

/// "850 ms", "12.5 s", "3.2 min" or "5.0 h".
std::string format_seconds(double seconds);

}  // namespace railyard::cli::report
