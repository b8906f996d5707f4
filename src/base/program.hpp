#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "railyard/settings.hpp"

namespace railyard {

/// Splits at white space, with a shell's quotes and backslashes but none of its expansions.
/// Returns nothing if a quote is left open.
std::optional<std::vector<std::string>> split_command(std::string_view command);

struct ProgramLimits {
  Duration time = 60s;
  std::size_t output_bytes = mib;
};

/// Runs a command with no shell, and returns its standard output. The program gets the given
/// environment, whose PATH is searched for it, and none of the caller's descriptors or signal
/// settings. Thread-safe.
///
/// Throws if the program cannot start, fails or passes a limit. The message calls the program
/// `name`, and quotes neither the command nor its output, which may hold secrets.
std::string run_program(std::string_view command, const Environment& environment,
                        std::string_view name, const ProgramLimits& limits = {});

}  // namespace railyard
