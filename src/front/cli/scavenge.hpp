#pragma once

#include "command.hpp"

namespace railyard::cli {

/// `railyard scavenge`: runs one worker, or with --hosts or --launcher starts one on each host.
void scavenge(const Arguments& arguments, Context& context);

}  // namespace railyard::cli
