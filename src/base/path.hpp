#pragma once

#include <optional>
#include <string>
#include <string_view>

// A key is a path below a store's root: bytes, with '/' between names. A folder's key ends in '/',
// except the root's, which is empty. So byte order puts each folder just before its contents.
namespace railyard {

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_path_bytes = 32768;

inline bool is_folder_key(std::string_view key) { return key.empty() || key.ends_with('/'); }

std::string_view without_slash(std::string_view key);

/// "a/b/" for "a/b/c" and for "a/b/c/".
std::string_view parent_of(std::string_view key);

/// "c" for "a/b/c" and for "a/b/c/".
std::string_view name_in_parent(std::string_view key);

/// Returns nothing if the key is a valid path that stays below its root, and otherwise the reason.
std::optional<std::string> validate_relative_path(std::string_view key);

}  // namespace railyard
