#pragma once

#include "container/container.hpp"
#include "railyard/client.hpp"

// A container's properties say when its jobs are to stop.
namespace railyard::checkpoint {

Halt read_halt(const Record& record);
void write_halt(Container& container, const Halt& halt);

/// Takes one from the checkpoints that may still be completed, if they are limited.
void count_checkpoint(Container& container);

bool is_time_to_halt(const Halt& halt, Timestamp now, std::chrono::seconds own_margin);

}  // namespace railyard::checkpoint
