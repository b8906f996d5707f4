#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "railyard/export.hpp"

namespace railyard {

/// The library's version, such as "0.1.0".
RAILYARD_API std::string_view library_version();

/// A name made safe for a terminal or for JSON: control characters and bytes that are not UTF-8
/// become \xNN.
RAILYARD_API std::string printable(std::string_view name);

/// Formats a size for people, such as "512.0 MiB".
RAILYARD_API std::string format_size(std::uint64_t bytes);

}  // namespace railyard
