#include "container/format/layout.hpp"

#include "base/path.hpp"
#include "base/text.hpp"

namespace railyard::layout {
namespace {

constexpr std::string_view targets = ".railyard/target-";

}  // namespace

std::optional<std::uint64_t> number_of(std::string_view key) {
  const std::string_view name = name_in_parent(key);
  return parse_unsigned(name.substr(0, name.find('-')));
}

std::string_view owner_folder_of(std::string_view key) {
  return key.substr(0, key.find('/', key.starts_with(data) ? data.size() : 0) + 1);
}

std::string on_target(std::uint32_t number, std::string_view key) {
  return number == 0 ? std::string(key) : fmt::format("{}{}/{}", targets, number, key);
}

std::pair<std::uint32_t, std::string_view> split_target(std::string_view key) {
  const std::size_t end = key.find('/', targets.size());
  if (!key.starts_with(targets) || end == std::string_view::npos) return {0, key};
  const auto number = parse_unsigned(key.substr(targets.size(), end - targets.size()));
  if (number.value_or(0) == 0) return {0, key};
  return {static_cast<std::uint32_t>(number.value()), key.substr(end + 1)};
}

}  // namespace railyard::layout
