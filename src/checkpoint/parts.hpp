#pragma once

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"
#include "store/memory_source.hpp"

// A checkpoint that processes send straight from memory. It is a flush whose parts have no cache.
namespace railyard::checkpoint {

/// Begins the dataset's transfer, which fixes its place among the container's versions.
Dataset reserve_parts(Container& container, std::string_view name, Properties attributes,
                      std::uint32_t parts, std::uint64_t bytes);

/// Sends one part. The last must be sent after all the others, and commits the version.
void send_part(Container& container, const Dataset& dataset, std::uint32_t part,
               MemorySource::Files files, Context& context);

}  // namespace railyard::checkpoint
