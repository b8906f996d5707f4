#include "launch/report.hpp"

#include <fmt/core.h>

#include <array>

namespace railyard::launch {

std::string_view name_of(HostState state) {
  constexpr auto names =
      std::to_array<std::string_view>({"ended", "unreachable", "lost", "hung", "stopped"});
  return names.at(static_cast<std::size_t>(state));
}

std::optional<ErrorKind> kind_of_exit(int exit_code) {
  if (exit_code < 1 || exit_code > static_cast<int>(ErrorKind::unsupported)) return std::nullopt;
  return static_cast<ErrorKind>(exit_code);
}

std::string HostReport::error() const {
  if (succeeded()) return {};
  return messages.empty() ? fmt::format("the worker ended with status {}", exit_code)
                          : messages.back();
}

}  // namespace railyard::launch
