#pragma once

#include <string_view>

#include "railyard/monitor.hpp"

// What belongs to the whole process, and so is not the library's to touch: signals and limits.
namespace railyard::cli {

/// Call before any thread starts. From then on SIGINT or SIGTERM cancels the current call, and a
/// second signal ends the process at once.
void prepare_process();

/// The monitor for the next call of the library. A signal cancels it, even one that came earlier.
Monitor next_monitor();

/// SIGINT, SIGTERM, or 0 if neither has come.
int stop_signal();

/// Writes all the bytes and returns 0, or returns an errno: EINTR if the reader keeps it waiting
/// after a signal has come.
int write_unless_stopped(int descriptor, std::string_view bytes);

/// The status that a shell gives to a process that the signal has ended.
constexpr int exit_code_of(int signal) { return 128 + signal; }

}  // namespace railyard::cli
