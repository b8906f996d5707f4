#include "help.hpp"

#include <fmt/core.h>

#include "format.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {
namespace {

constexpr std::string_view overview =
    R"(Railyard moves checkpoints between compute nodes and storage, over every NIC and gateway.

Usage: railyard COMMAND [FLAG]... ARGUMENT...

{}

Commands:
{}
{}
Example:
  export S3_ENDPOINT_URIS='http://gateway{{1..4}}:9000'
  railyard save /nvme/step-100 s3://bucket/run42 --name step-100
  railyard restore s3://bucket/run42 /nvme/restart

Exit codes:
{})";

std::string flag_table(std::span<const Flag> flags) {
  std::vector<Row> rows;
  for (const Flag& flag : flags) {
    if (!flag.is_hidden()) rows.push_back({usage_of(flag), std::string(flag.help)});
  }
  return format_table(rows, "  ");
}

std::string common_flags() {
  std::vector<Row> settings;
  for (const SettingInfo& setting : Settings::all()) {
    settings.push_back({usage_of(flag_of(setting)), help_of(setting)});
  }
  return fmt::format(
      "Flags of every command:\n{}\n"
      "Settings, each also a variable (--retry-count is RAILYARD_RETRY_COUNT):\n{}",
      flag_table(general_flags), format_table(settings, "  "));
}

std::string exit_code_table() {
  std::vector<Row> rows(3);
  std::size_t index = 0;
  for (const auto& [code, meaning] : exit_codes) {
    rows[index++ % rows.size()].push_back(fmt::format("{} {}", code, meaning));
  }
  return format_table(rows, "  ");
}

}  // namespace

Flag flag_of(const SettingInfo& setting) {
  const bool is_verbose = setting.name == "verbose";
  return {.name = setting.name,
          .placeholder = setting.placeholder,
          .letter = is_verbose ? 'v' : '\0',
          .repeats = is_verbose || setting.name == "header"};
}

std::string usage_of(const Flag& flag) {
  const std::string letter = flag.letter == 0 ? "" : fmt::format("-{}, ", flag.letter);
  return fmt::format("{}--{}{}{}", letter, flag.name, flag.placeholder.empty() ? "" : " ",
                     flag.placeholder);
}

std::string help_of(const SettingInfo& setting) {
  if (setting.placeholder.empty() || setting.fallback.empty()) return std::string(setting.help);
  return fmt::format("{} [{}]", setting.help, setting.fallback);
}

std::string overview_help(std::span<const Command> commands) {
  std::vector<Row> rows;
  for (const Command& command : commands) {
    if (command.summary.empty()) continue;
    rows.push_back(
        {fmt::format("{} {}", command.name, command.operands), std::string(command.summary)});
  }
  return fmt::format(overview, introduction, format_table(rows, "  "), common_flags(),
                     exit_code_table());
}

std::string command_help(const Command& command) {
  std::string text = fmt::format("Usage: railyard {} [FLAG]... {}\n\n{}.\n{}\n\n", command.name,
                                 command.operands, command.summary, command.details);
  if (!command.flags.empty()) text += fmt::format("Flags:\n{}\n", flag_table(command.flags));
  text += "Examples:\n";
  for (const std::string_view example : command.examples) text += fmt::format("  {}\n", example);
  return text + '\n' + common_flags();
}

}  // namespace railyard::cli
