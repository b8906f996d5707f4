#pragma once

#include "command.hpp"

namespace railyard::cli {

/// `railyard scavenge`: one worker, or with hosts the launch of many.
void scavenge(const Arguments& arguments, Context& context);

}  // namespace railyard::cli
