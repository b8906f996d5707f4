#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace railyard::cli {

/// A script that completes commands and their flags, and leaves all else to bash's file names.
std::string bash_completion(std::span<const Command> commands);

}  // namespace railyard::cli
