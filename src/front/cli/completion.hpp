#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace railyard::cli {

/// A bash script that completes commands and flags. Other words are completed as file names.
std::string bash_completion(std::span<const Command> commands);

}  // namespace railyard::cli
