#pragma once

#include <string>
#include <vector>

#include "container/format/record.hpp"
#include "data/segment.hpp"
#include "io/context.hpp"

// Checks what a pool keeps more than once, and makes good what is missing from what is left.
namespace railyard {

struct Condition {
  bool readable = true;
  std::vector<std::string> faults;
  std::size_t mended = 0;  ///< So many of the faults have been repaired.
};

/// Reads every copy or cell of an object.
Condition check_object(const Extent& object, const Sources& stores, bool repair,
                       const Context& context);

/// Every shard of a tree, in the container's own location and on each target.
Condition check_shards(Store& store, const ShardRef& root, bool repair);

/// That the targets have the newest record, and the first, which a repair gives them last: it shows
/// that a target lacks nothing of this container.
Condition check_records(Store& store, const Record& newest, bool repair);

/// Gives the container's own location the records that it lacks or has damaged, from the targets.
/// Returns how many. Nobody else may be using the container.
std::size_t restore_log(Store& store);

}  // namespace railyard
