#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "railyard/monitor.hpp"

namespace railyard {

/// One line of the log file. docs/guides/watching.md specifies the kinds and their details.
struct Event {
  std::string_view kind;
  std::string message;  ///< The whole event in a sentence.
  std::string name;     ///< Of the version, the dataset, the rail or the endpoint.
  std::optional<std::uint64_t> bytes;
  std::optional<Duration> duration;  ///< It ends when the event is recorded.
  std::map<std::string_view, std::string> details;
  std::vector<Share> rails;
  std::vector<Share> endpoints;
};

/// "512.0 MiB in 5.40 s (94.8 MiB/s)".
std::string format_rate(std::uint64_t bytes, Duration duration);

}  // namespace railyard
