#include "base/path.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace railyard {

std::string_view without_slash(std::string_view key) {
  return key.ends_with('/') ? key.substr(0, key.size() - 1) : key;
}

std::string_view parent_of(std::string_view key) {
  return key.substr(0, without_slash(key).rfind('/') + 1);
}

std::string_view name_in_parent(std::string_view key) {
  return without_slash(key).substr(parent_of(key).size());
}

std::optional<std::string> validate_relative_path(std::string_view key) {
  if (key.empty()) return std::nullopt;
  if (key.size() > max_path_bytes) {
    return fmt::format("it is longer than {} bytes", max_path_bytes);
  }
  if (key.find('\0') != std::string_view::npos) return "it holds a NUL byte";
  for (const std::string_view name : split(without_slash(key), '/')) {
    if (name.empty()) return "it has an empty name between slashes";
    if (name == "." || name == "..") return fmt::format("it has '{}' as a name", name);
    if (name.size() > max_name_bytes) {
      return fmt::format("it has a name of more than {} bytes", max_name_bytes);
    }
  }
  return std::nullopt;
}

}  // namespace railyard
