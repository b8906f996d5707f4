#include "help.hpp"

#include <fmt/core.h>

#include "format.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {
namespace {

constexpr std::string_view overview =
    R"(Railyard moves checkpoints between compute nodes and storage, over every NIC and gateway.

Usage: railyard COMMAND [FLAG]... ARGUMENT...

A location is a path or s3://BUCKET/PREFIX. A transfer that was stopped resumes when the same
command is run again. 'railyard COMMAND --help' says more about a command.

Commands:
{}
{}
Example:
  export S3_ENDPOINT_URIS='http://gateway{{1..4}}:9000'
  railyard save /nvme/step-100 s3://bucket/run42 --name step-100
  railyard restore s3://bucket/run42 /nvme/restart

Exit codes:
  0 success      3 not found   6 damaged       9 source changed    130 SIGINT
  1 failed       4 conflict    7 unavailable  10 outcome unknown   141 closed pipe
  2 bad usage    5 denied      8 no space     11 unsupported       143 SIGTERM
)";

Row row_of(const Flag& flag) {
  const std::string letter = flag.letter == 0 ? "" : fmt::format("-{}, ", flag.letter);
  return {fmt::format("{}--{} {}", letter, flag.name, flag.placeholder), std::string(flag.help)};
}

std::string common_flags() {
  std::vector<Row> settings;
  for (const SettingInfo& setting : Settings::all()) {
    std::string help(setting.help);
    if (!setting.placeholder.empty() && !setting.fallback.empty()) {
      help += fmt::format(" [{}]", setting.fallback);
    }
    settings.push_back(row_of({setting.name, setting.placeholder, help}));
  }
  return fmt::format(
      "Flags of every command:\n{}\n"
      "Settings, each also a variable (--retry-count is RAILYARD_RETRY_COUNT):\n{}",
      format_table({row_of(json_flag), row_of(help_flag), row_of(version_flag)}, "  "),
      format_table(settings, "  "));
}

}  // namespace

std::string overview_help(std::span<const Command> commands) {
  std::vector<Row> rows;
  for (const Command& command : commands) {
    if (command.summary.empty()) continue;
    rows.push_back(
        {fmt::format("{} {}", command.name, command.operands), std::string(command.summary)});
  }
  return fmt::format(overview, format_table(rows, "  "), common_flags());
}

std::string command_help(const Command& command) {
  std::string text = fmt::format("Usage: railyard {} [FLAG]... {}\n\n{}.\n{}\n\n", command.name,
                                 command.operands, command.summary, command.details);
  if (!command.flags.empty()) {
    std::vector<Row> rows;
    rows.reserve(command.flags.size());
    for (const Flag& flag : command.flags) rows.push_back(row_of(flag));
    text += fmt::format("Flags:\n{}\n", format_table(rows, "  "));
  }
  text += "Examples:\n";
  for (const std::string_view example : command.examples) text += fmt::format("  {}\n", example);
  return text + '\n' + common_flags();
}

}  // namespace railyard::cli
