#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "railyard/monitor.hpp"

// Process-wide state, which the library must not touch: signals and resource limits.
namespace railyard::cli {

/// Call before any thread starts. From then on SIGINT or SIGTERM cancels the current call, and a
/// second signal ends the process at once.
void prepare_process();

/// For a command that would otherwise die and leave its child running. From now on SIGHUP, unless
/// it is ignored, acts as SIGTERM, and take_user_signal() gives each SIGUSR1 or SIGUSR2.
void catch_signals_for_child();
/// Returns 0 if none has come since the last call.
int take_user_signal();

/// A monitor for the next library call. SIGINT or SIGTERM cancels it, even if it came earlier.
Monitor next_monitor();

/// The stop signal that was received: SIGINT, SIGTERM, or 0 for none.
int stop_signal();

/// Writes all the bytes and returns 0, or returns an errno. The errno is EINTR if the write is
/// blocked by its reader after a stop signal has come.
int write_unless_stopped(int descriptor, std::string_view bytes);

/// Reads some bytes from standard input, and returns 0 at its end. Throws if it cannot be read, or
/// if a stop signal has come.
std::size_t read_standard_input(std::span<char> buffer);

/// The exit status that a shell reports for a process that was killed by `signal`.
constexpr int exit_code_of(int signal) { return 128 + signal; }

}  // namespace railyard::cli
