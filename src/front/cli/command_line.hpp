#pragma once

#include <span>
#include <string>
#include <vector>

#include "command.hpp"
#include "railyard/settings.hpp"

namespace railyard::cli {

struct Invocation {
  const Command* command = nullptr;  ///< Null if all that is asked for is `text`.
  std::string text;                  ///< Help, or the version.
  Arguments arguments;
  Settings settings;
  bool json = false;
};

/// Flags may stand anywhere before a "--". Throws ErrorKind::invalid.
Invocation parse_command_line(std::vector<std::string> words, std::span<const Command> commands);

}  // namespace railyard::cli
