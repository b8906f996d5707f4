#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace railyard::cli {

// The flags that every command takes and that are not settings.
inline constexpr Flag json_flag{.name = "json", .help = "Print the result as one JSON document"};
inline constexpr Flag help_flag{.name = "help", .help = "Print help", .letter = 'h'};
inline constexpr Flag version_flag{.name = "version", .help = "Print the version"};

std::string overview_help(std::span<const Command> commands);
std::string command_help(const Command& command);

}  // namespace railyard::cli
