#pragma once

#include "container/container.hpp"
#include "railyard/client.hpp"

// A container's properties say when its jobs are to stop.
namespace railyard::checkpoint {

Halt read_halt(const Record& record);
void write_halt(Container& container, const Halt& halt);

/// Decrements the number of checkpoints left before a halt, if such a limit is set.
void count_checkpoint(Container& container);

bool is_time_to_halt(const Halt& halt, Timestamp now, std::chrono::seconds own_margin);

}  // namespace railyard::checkpoint
