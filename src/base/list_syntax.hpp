#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Splits a list at commas and white space, and expands the braces in each item as a shell does.
///
/// "{1..4}" and "{1...4}" count up, "{08..10}" keeps its zeros, "{a,b}" names alternatives, and
/// several in one item multiply. Braces do not nest. Empty items are dropped.
///
/// Throws ErrorKind::invalid, naming `origin`, for a stray or malformed brace, and for a list of
/// more than `max_items`, which is refused before it is built.
std::vector<std::string> expand_list(std::string_view list, std::size_t max_items,
                                     std::string_view origin);

/// Trims the text, and takes off a pair of quotes that encloses all of it.
std::string_view unquote(std::string_view text);

}  // namespace railyard
