#include <fmt/core.h>

#include "help.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {
namespace {

// Text that roff shows as it is, so that an example can be pasted into a shell.
std::string literal(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '.' && (escaped.empty() || escaped.back() == '\n')) escaped += "\\&";
    switch (letter) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '"':
        escaped += "\\(dq";
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

std::string item(std::string_view term, std::string_view meaning) {
  return fmt::format(".TP\n\\fB{}\\fR\n{}\n", literal(term), literal(meaning));
}

std::string flag_items(std::span<const Flag> flags) {
  std::string text;
  for (const Flag& flag : flags) text += item(usage_of(flag), flag.help);
  return text;
}

std::string section_of(const Command& command) {
  std::string text =
      fmt::format(".SS \"{} {}\"\n{}.\n{}\n", literal(command.name), literal(command.operands),
                  literal(command.summary), literal(command.details));
  text += flag_items(command.flags) + ".PP\n.EX\n";
  for (const std::string_view example : command.examples) text += literal(example) + '\n';
  return text + ".EE\n";
}

}  // namespace

std::string manual_page(std::span<const Command> commands) {
  std::string page = fmt::format(
      ".TH RAILYARD 1 \"\" \"Railyard {}\"\n.nh\n.ad l\n"
      ".SH NAME\nrailyard \\- move checkpoints between compute nodes and storage\n"
      ".SH SYNOPSIS\n.B railyard\nCOMMAND [FLAG]... ARGUMENT...\n"
      ".SH DESCRIPTION\n{}\n.SH COMMANDS\n",
      library_version(), literal(introduction));
  for (const Command& command : commands) page += section_of(command);

  page += ".SH \"FLAGS OF EVERY COMMAND\"\n" + flag_items(general_flags);
  page += ".SH SETTINGS\nEach is a flag of every command, and a variable. The flag wins.\n";
  for (const SettingInfo& setting : Settings::all()) {
    page += item(usage_of(flag_of(setting)) + ", " + setting.variable(), help_of(setting));
  }

  page += ".SH \"EXIT STATUS\"\n";
  for (const auto& [code, meaning] : exit_codes) page += item(std::to_string(code), meaning);
  return page +
         ".SH \"SEE ALSO\"\nThe manual, in\n.I share/doc/railyard\n"
         "below the prefix that Railyard is installed in.\n";
}

}  // namespace railyard::cli
