#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "railyard/railyard.hpp"

namespace railyard::cli {

class Context;

/// A flag of one command. The settings' flags, which all commands take, come from Settings::all().
struct Flag {
  std::string_view name;         ///< "dry-run" is --dry-run.
  std::string_view placeholder;  ///< Empty for a switch.
  std::string_view help;
  char letter = 0;
  bool repeats = false;

  /// A flag with no help is one that only Railyard itself gives.
  [[nodiscard]] bool is_hidden() const { return help.empty(); }
};

/// What the user gave a command, checked against its declaration.
struct Arguments {
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>, std::less<>> flags;

  [[nodiscard]] bool has(std::string_view flag) const { return flags.contains(flag); }

  [[nodiscard]] std::vector<std::string> values(std::string_view flag) const {
    return has(flag) ? flags.find(flag)->second : std::vector<std::string>{};
  }

  /// Empty if the flag was not given.
  [[nodiscard]] std::string value(std::string_view flag) const {
    return has(flag) ? values(flag).back() : std::string{};
  }

  /// Nothing if the flag was not given. Throws ErrorKind::invalid unless it is a whole number.
  [[nodiscard]] std::optional<std::uint64_t> count(std::string_view flag) const {
    if (!has(flag)) return std::nullopt;
    if (const auto number = parse_unsigned(value(flag))) return number;
    fail(ErrorKind::invalid, "--{} takes a whole number, not '{}'", flag, value(flag));
  }

  /// Nothing if the flag was not given. Throws ErrorKind::invalid unless it is more than zero.
  [[nodiscard]] std::optional<Duration> duration(std::string_view flag) const {
    if (!has(flag)) return std::nullopt;
    if (const auto span = parse_duration(value(flag)); span && *span > Duration()) return span;
    fail(ErrorKind::invalid, "--{} cannot be '{}'; use a duration, such as 90, 5m or 1h30m", flag,
         value(flag));
  }
};

/// The declaration of a command, from which its parsing and its help are generated.
struct Command {
  std::string_view name;  ///< One word or two: "save", "net show".
  /// As the usage line shows them, which also gives their number: those from the first "[" on are
  /// optional, and "..." allows any number more. "-- COMMAND..." takes the words after "--" unread.
  std::string_view operands;
  std::string_view summary;  ///< Empty for a command that only Railyard itself runs.
  std::string_view details;
  std::vector<Flag> flags;
  std::vector<std::string_view> examples;
  /// Fails by throwing Error.
  void (*run)(const Arguments&, Context&) = nullptr;
};

inline constexpr Flag collective_flag{"collective", "",
                                      "Share the work among all ranks of a launch"};
inline constexpr Flag node_local_flag{"node-local", "",
                                      "With --collective: DIR is each node's own"};

inline constexpr Flag include_flag{.name = "include",
                                   .placeholder = "GLOB",
                                   .help = "Take only what matches; may be repeated",
                                   .repeats = true};
inline constexpr Flag exclude_flag{.name = "exclude",
                                   .placeholder = "GLOB",
                                   .help = "Leave out what matches; may be repeated",
                                   .repeats = true};

inline constexpr Flag archive_flag{.name = "archive",
                                   .help = "Keep owners, ACLs, extended attributes and hard links",
                                   .letter = 'a'};

inline constexpr Flag pack_flag{"pack", "", "Let small files share large objects"};
inline constexpr Flag incremental_flag{"incremental", "",
                                       "Store only the blocks that the version before lacks"};

inline Sharing sharing_of(const Arguments& arguments) {
  const bool node_local = arguments.has(node_local_flag.name);
  if (arguments.has(collective_flag.name))
    return node_local ? Sharing::node_local : Sharing::collective;
  if (node_local) fail(ErrorKind::invalid, "--node-local needs --collective; add it");
  return Sharing::alone;
}

std::vector<Command> container_commands();
Command scavenge_command();
Command halt_command();
std::vector<Command> run_commands();
std::vector<Command> cache_commands();
Command report_command();
Command cp_command();
std::vector<Command> history_commands();
std::vector<Command> cont_commands();
std::vector<Command> pool_commands();
std::vector<Command> file_commands();
std::vector<Command> mount_commands();
std::vector<Command> network_commands();
std::vector<Command> bench_commands();
/// The hidden command that a launcher starts on a host. It runs the worker, starts the hosts that
/// it relays for, and reports on standard output. If nobody reads that output, it stops the worker.
Command agent_command();

/// Every command, hidden ones too, in the order in which the help lists them.
std::vector<Command> all_commands();

}  // namespace railyard::cli
