#pragma once

#include <vector>

#include "command.hpp"

namespace railyard::cli {

/// Every command, hidden ones too, in the order in which the help lists them.
std::vector<Command> all_commands();

}  // namespace railyard::cli
