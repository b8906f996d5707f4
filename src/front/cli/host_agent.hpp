#pragma once

#include "command.hpp"

namespace railyard::cli {

/// What a launcher starts on a host. It runs the worker, starts the hosts that it is the relay for,
/// and reports on standard output. When nobody reads that any more, it stops the worker.
Command agent_command();

}  // namespace railyard::cli
