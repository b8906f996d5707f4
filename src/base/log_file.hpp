#pragma once

#include <string>

#include "base/event.hpp"

namespace railyard {

/// When and where an event has ended.
struct EventOrigin {
  std::string time;
  std::string node;
  std::uint32_t rank = 0;
};

/// Appends the event as a line of JSON, in one write. It keeps no descriptor, so any number of
/// processes may share the file, and it may be rotated at any time.
void append_to_log(const std::string& path, const EventOrigin& origin, const Event& event);

}  // namespace railyard
