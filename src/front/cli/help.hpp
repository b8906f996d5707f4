#pragma once

#include <array>
#include <span>
#include <string>

#include "command.hpp"

namespace railyard::cli {

// The flags that every command takes and that are not settings.
inline constexpr Flag json_flag{.name = "json", .help = "Print the result as one JSON document"};
inline constexpr Flag help_flag{.name = "help", .help = "Print help", .letter = 'h'};
inline constexpr Flag version_flag{.name = "version", .help = "Print the version"};
inline constexpr std::array general_flags{json_flag, help_flag, version_flag};

inline constexpr std::string_view introduction =
    "A location is a path or s3://BUCKET/PREFIX. A transfer that was stopped resumes when the "
    "same\ncommand is run again. 'railyard COMMAND --help' says more about a command.";

struct ExitCode {
  int code;
  std::string_view meaning;
};

inline constexpr auto exit_codes = std::to_array<ExitCode>({
    {0, "success"},
    {1, "failed"},
    {2, "bad usage"},
    {3, "not found"},
    {4, "conflict"},
    {5, "denied"},
    {6, "damaged"},
    {7, "unavailable"},
    {8, "no space"},
    {9, "source changed"},
    {10, "outcome unknown"},
    {11, "unsupported"},
    {130, "SIGINT"},
    {141, "closed pipe"},
    {143, "SIGTERM"},
});

Flag flag_of(const SettingInfo& setting);
/// "-r, --recursive", or "--name NAME".
std::string usage_of(const Flag& flag);
/// A setting's help text, followed by its default value if it has one.
std::string help_of(const SettingInfo& setting);

std::string overview_help(std::span<const Command> commands);
std::string command_help(const Command& command);
/// railyard(1), in the macros of man(7).
std::string manual_page(std::span<const Command> commands);
/// A bash script that completes commands and flags. Other words are completed as file names.
std::string bash_completion(std::span<const Command> commands);

}  // namespace railyard::cli
