#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Lists of hosts. Each function returns names that no shell or launcher can take for anything else,
// or throws ErrorKind::invalid. A list that is too long is refused before it is built.
namespace railyard::launch {

inline constexpr std::size_t max_hosts = 100'000;

/// Parses a list such as "a,b c", "node[01-99]" or "a[1-3,7]b[01-02]". Drops repeated names.
std::vector<std::string> parse_hosts(std::string_view list, std::string_view origin);

/// Like parse_hosts(), but keeps repeated names, since a name's position is its rank.
std::vector<std::string> parse_ranked_hosts(std::string_view list, std::string_view origin);

/// Reads a file with a list on each line. Accepts comments, and MPI's "node1 slots=4" and
/// "node1:4".
std::vector<std::string> read_hosts(const std::string& path);

}  // namespace railyard::launch
