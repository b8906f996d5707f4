#pragma once

#include <thread>

#include "base/units.hpp"
#include "railyard/error.hpp"
#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Cancels `monitor` at `time`, unless the thread is destroyed first. If the cancelled call is
/// stuck for a few seconds more, as on a dead file system, prints `error` and exits the process.
[[nodiscard]] std::jthread watch_deadline(Instant time, const Monitor& monitor, const Error& error);

}  // namespace railyard::cli
