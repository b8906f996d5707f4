// The only file that includes CLI11, which is slow to compile.

#include "command_line.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "help.hpp"

namespace railyard::cli {
namespace {

[[noreturn]] void fail_usage(std::string_view problem, const Command* command = nullptr) {
  const std::string topic = command == nullptr ? "" : fmt::format("{} ", command->name);
  fail(ErrorKind::invalid, "{}; see 'railyard {}--help'", problem, topic);
}

bool is_flag(std::string_view word) { return word.size() > 1 && word.front() == '-'; }

bool takes_value(std::string_view word, std::span<const Command> commands) {
  const auto matches = [word](const auto& flag) {
    return !flag.placeholder.empty() && word.starts_with("--") && word.substr(2) == flag.name;
  };
  return std::ranges::any_of(Settings::all(), matches) ||
         std::ranges::any_of(commands, [&](const Command& command) {
           return std::ranges::any_of(command.flags, matches);
         });
}

// Takes the command's name out of the words, so that flags before it parse like those after it.
// Returns null if the name is absent or, like "net", incomplete.
const Command* take_command(std::vector<std::string>& words, std::span<const Command> commands) {
  std::string name;
  for (auto word = words.begin(); word != words.end();) {
    if (is_flag(*word)) {
      word += takes_value(*word, commands) && word + 1 != words.end() ? 2 : 1;
      continue;
    }
    if (name.empty() && *word == "help") {
      *word = "--help";
      continue;
    }
    name += *word;
    word = words.erase(word);
    const auto found = std::ranges::find(commands, name, &Command::name);
    if (found != commands.end()) return &*found;

    const auto continues = [&](const Command& next) { return next.name.starts_with(name + ' '); };
    if (std::ranges::none_of(commands, continues)) {
      fail_usage(fmt::format("there is no command '{}'", name));
    }
    name += ' ';
  }
  return nullptr;
}

void declare(CLI::App& parser, const Flag& flag) {
  std::string names = fmt::format("--{}", flag.name);
  if (flag.letter != 0) names += fmt::format(",-{}", flag.letter);
  CLI::Option* option =
      flag.placeholder.empty() ? parser.add_flag(names) : parser.add_option(names);
  option->type_name(std::string(flag.placeholder));
  option->multi_option_policy(flag.repeats ? CLI::MultiOptionPolicy::TakeAll
                                           : CLI::MultiOptionPolicy::TakeLast);
}

// What was given for a flag, in order. A switch yields "1", or "0" for --switch=false. One that
// repeats yields its count, or the value that it was given.
std::vector<std::string> given(const CLI::App& parser, const Flag& flag) {
  const CLI::Option* option = parser.get_option(fmt::format("--{}", flag.name));
  if (option->empty()) return {};
  if (flag.placeholder.empty() && flag.repeats) {
    const std::string& last = option->results().back();
    return {last == "true" ? std::to_string(option->count()) : last};
  }
  if (flag.placeholder.empty()) return {option->as<bool>() ? "1" : "0"};
  return option->results();
}

bool is_on(const CLI::App& parser, const Flag& flag) {
  return given(parser, flag) == std::vector<std::string>{"1"};
}

// CLI11's positional arguments would split a file named "[a,b]" in two, so the operands are taken
// from the words that it leaves unparsed.
std::vector<std::string> operands_of(const CLI::App& parser, const Command& command) {
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& word : parser.remaining()) {
    if (flags_ended || !is_flag(word)) {
      operands.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else {
      fail_usage(fmt::format("there is no flag {}", word.substr(0, word.find('='))), &command);
    }
  }
  return operands;
}

std::size_t count_words(std::string_view text) {
  return text.empty() ? 0 : split(trim(text), ' ').size();
}

bool takes_program(const Command& command) { return command.operands.starts_with("-- "); }

// Another program's words may be empty, and may look like Railyard's flags.
std::vector<std::string> take_program(std::vector<std::string>& words) {
  const auto mark = std::ranges::find(words, "--");
  std::vector<std::string> program(mark == words.end() ? mark : mark + 1, words.end());
  words.erase(mark, words.end());
  return program;
}

// An empty word is nearly always a shell variable that was never set.
bool has_empty(const std::vector<std::string>& words) {
  return std::ranges::any_of(words, &std::string::empty);
}

std::vector<std::string> checked_operands(const CLI::App& parser, const Command& command,
                                          const std::vector<std::string>& program) {
  if (takes_program(command) && (program.empty() || program.front().empty()))
    fail_usage("put -- before the command that is to run", &command);
  std::vector<std::string> operands = operands_of(parser, command);
  if (takes_program(command)) {
    if (!operands.empty()) fail_usage(fmt::format("'{}' stands before --", operands[0]), &command);
    return program;
  }
  const std::string_view usage = command.operands;
  const std::size_t count = operands.size();
  const bool too_few = count < count_words(usage.substr(0, usage.find('[')));
  if (too_few || (count > count_words(usage) && usage.find("...") == std::string_view::npos)) {
    fail_usage(
        fmt::format("too {} arguments: {} takes {}", too_few ? "few" : "many", command.name, usage),
        &command);
  }
  if (has_empty(operands)) fail_usage("an argument is empty", &command);
  return operands;
}

Arguments arguments_of(const CLI::App& parser, const Command& command,
                       const std::vector<std::string>& program) {
  Arguments arguments{.operands = checked_operands(parser, command, program)};
  for (const Flag& flag : command.flags) {
    std::vector<std::string> values = given(parser, flag);
    if (has_empty(values)) fail_usage(fmt::format("--{} is empty", flag.name), &command);
    if (flag.placeholder.empty() ? is_on(parser, flag) : !values.empty()) {
      arguments.flags.emplace(flag.name, std::move(values));
    }
  }
  return arguments;
}

// A flag for each setting, except where the command declares its own flag of the same name.
std::vector<Flag> setting_flags(const Command* command) {
  std::vector<Flag> flags;
  for (const SettingInfo& setting : Settings::all()) {
    if (command == nullptr || std::ranges::count(command->flags, setting.name, &Flag::name) == 0) {
      flags.push_back(flag_of(setting));
    }
  }
  return flags;
}

Invocation interpret(const CLI::App& parser, const Command* command,
                     std::span<const Command> commands, const std::vector<std::string>& program) {
  if (is_on(parser, help_flag)) {
    return {.text = command == nullptr ? overview_help(commands) : command_help(*command)};
  }
  if (is_on(parser, version_flag)) return {.text = fmt::format("railyard {}\n", library_version())};
  if (command == nullptr) fail_usage("the command is missing or incomplete");

  Invocation invocation{.command = command,
                        .arguments = arguments_of(parser, *command, program),
                        .json = is_on(parser, json_flag)};
  for (const Flag& setting : setting_flags(command)) {
    const std::vector<std::string> values = given(parser, setting);
    if (values.empty()) continue;
    invocation.settings.set(setting.name, setting.repeats ? join(values, "\n") : values.back());
  }
  return invocation;
}

}  // namespace

Invocation parse_command_line(std::vector<std::string> words, std::span<const Command> commands) {
  const Command* command = take_command(words, commands);
  std::vector<std::string> program;
  if (command != nullptr && takes_program(*command)) program = take_program(words);

  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras();
  for (const Flag& flag : general_flags) declare(parser, flag);
  for (const Flag& setting : setting_flags(command)) declare(parser, setting);
  if (command != nullptr) {
    for (const Flag& flag : command->flags) declare(parser, flag);
  }

  try {
    std::ranges::reverse(words);  // CLI11 consumes the words from the back.
    parser.parse(words);
    return interpret(parser, command, commands, program);
  } catch (const CLI::ParseError& error) {
    fail_usage(error.what(), command);
  }
}

}  // namespace railyard::cli
