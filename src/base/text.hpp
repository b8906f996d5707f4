#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/settings.hpp"
#include "railyard/text.hpp"  // IWYU pragma: export

namespace railyard {

std::string_view trim(std::string_view text);

/// Keeps empty pieces. The pieces point into the text.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string lowercase(std::string_view text);
std::string to_hex(std::string_view bytes);

/// True for UTF-8 with no control characters.
bool is_printable(std::string_view text);

/// Returns nothing unless the text is only decimal digits, and fits in 64 bits.
std::optional<std::uint64_t> parse_unsigned(std::string_view text);

/// A variable's value, trimmed. One that is set but blank counts as unset.
std::optional<std::string> lookup(const Environment& environment, std::string_view variable);

}  // namespace railyard
