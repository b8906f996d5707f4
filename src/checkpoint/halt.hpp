#pragma once

#include "container/container.hpp"
#include "railyard/client.hpp"

// A container's properties say when its jobs are to stop.
namespace railyard::checkpoint {

Halt read_halt(const Record& record);
void write_halt(Container& container, const Halt& halt);

/// Decrements the number of checkpoints left before a halt, if such a limit is set.
void count_checkpoint(Container& container);

/// The time from which `railyard run` wants its job to stop, if the job runs under it.
Halt halt_of_supervisor(const Environment& environment);

}  // namespace railyard::checkpoint
