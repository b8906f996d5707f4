#pragma once

#include "command.hpp"
#include "railyard/containers.hpp"

namespace railyard::cli {

inline constexpr Flag dry_run_flag{"dry-run", "", "Say what would go, and remove nothing"};

/// Prints what prune or destroy removed: a line for each version and transfer, and a total. A dry
/// run prints all but the total even with --quiet.
void report_removal(Context& context, std::string_view container, const Removal& removal,
                    bool dry_run);

}  // namespace railyard::cli
