#pragma once

#include <functional>
#include <string_view>

#include "railyard/export.hpp"

namespace railyard {

/// Gets one line. Its level is 1 for phases, and 2 for requests. Called from many threads.
using LogHandler = std::function<void(int level, std::string_view line)>;

/// Takes all that the setting "verbose" tells in this process. Without a handler, and in a forked
/// child, those lines go where notices go.
RAILYARD_API void set_log_handler(LogHandler handler);

}  // namespace railyard
