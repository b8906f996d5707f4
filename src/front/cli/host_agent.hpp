#pragma once

#include "command.hpp"

namespace railyard::cli {

/// The hidden command that a launcher starts on a host. It runs the worker, starts the hosts that
/// it relays for, and reports on standard output. If nobody reads that output, it stops the worker.
Command agent_command();

}  // namespace railyard::cli
