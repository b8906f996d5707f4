#pragma once

#include <span>
#include <string>

#include "command.hpp"

namespace railyard::cli {

/// railyard(1), in the macros of man(7).
std::string manual_page(std::span<const Command> commands);

}  // namespace railyard::cli
