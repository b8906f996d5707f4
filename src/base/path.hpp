#pragma once

#include <optional>
#include <string>
#include <string_view>

// A key is a path below a store's root: bytes, with '/' between names. A folder's key ends in '/',
// but for the root's, which is empty. So byte order puts each folder just before what it holds.
namespace railyard {

inline constexpr std::size_t longest_name_bytes = 255;
inline constexpr std::size_t longest_path_bytes = 32768;

inline bool is_folder_key(std::string_view key) { return key.empty() || key.ends_with('/'); }

std::string_view without_slash(std::string_view key);

/// "a/b/" for "a/b/c" and for "a/b/c/".
std::string_view parent_of(std::string_view key);

/// "c" for "a/b/c" and for "a/b/c/".
std::string_view name_in_parent(std::string_view key);

/// Why the key is not a path that stays below its root, if it isn't.
std::optional<std::string> path_objection(std::string_view key);

}  // namespace railyard
