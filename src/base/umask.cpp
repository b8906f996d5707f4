#include "base/umask.hpp"

#include <fstream>
#include <string>
#include <string_view>

namespace railyard {

// umask(2) reads only by setting, which other threads would see.
std::uint32_t current_umask() {
  constexpr std::string_view label = "Umask:";
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label))
      return static_cast<std::uint32_t>(std::stoul(line.substr(label.size()), nullptr, 8));
  }
  return 077;
}

}  // namespace railyard
