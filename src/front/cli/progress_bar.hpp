#pragma once

#include <thread>

#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Shows a monitor's progress in the console's status line, until the thread is destroyed.
[[nodiscard]] std::jthread start_progress_bar(const Monitor& monitor);

}  // namespace railyard::cli
