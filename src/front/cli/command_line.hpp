#pragma once

#include <span>
#include <string>
#include <vector>

#include "command.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {

struct Invocation {
  const Command* command = nullptr;  ///< Null if only `text` is to be printed.
  std::string text;                  ///< Help, or the version.
  Arguments arguments;
  Settings settings;
  bool json = false;
};

/// Parses the words after the program's name. Flags may stand anywhere before a "--". Throws
/// ErrorKind::invalid for bad usage.
Invocation parse_command_line(std::vector<std::string> words, std::span<const Command> commands);

}  // namespace railyard::cli
