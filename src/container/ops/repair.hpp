#pragma once

#include <string>
#include <vector>

#include "container/format/record.hpp"
#include "data/segment.hpp"
#include "io/context.hpp"

// Scrubs what a pool stores redundantly. With `repair`, these calls rebuild what is missing or
// damaged from what is left.
namespace railyard {

struct ScrubResult {
  bool readable = true;
  std::vector<std::string> faults;
  std::size_t repaired = 0;  ///< How many of the faults have been repaired.
};

/// Reads and checks every copy or fragment of an object.
ScrubResult check_object(const Extent& object, const Stores& stores, bool repair,
                         const Context& context);

/// Checks every shard of a tree, in the container's own location and on each enabled target.
ScrubResult check_shards(Store& store, const ShardRef& root, bool repair);

/// Checks that the targets have the newest record and the first. A repair writes the first record
/// last, so its presence shows that a target lacks nothing of this container.
ScrubResult check_records(Store& store, const Record& newest, bool repair);

/// Gives the container's own location the records that it lacks or has damaged, from the targets.
/// Returns how many. Nobody else may be using the container.
std::size_t restore_log(Store& store);

}  // namespace railyard
