#pragma once

#include <vector>

#include "checkpoint/cache.hpp"
#include "railyard/client.hpp"

namespace railyard::checkpoint {

/// One scavenger. Saves the outputs that the cache has, oldest first, and then the newest
/// checkpoint that is older than any output which was lost, so that the next run makes that output
/// again.
std::vector<ScavengedDataset> scavenge(const Cache& cache, Store& store,
                                       const ScavengeOptions& options, Duration wait,
                                       Context& context);

}  // namespace railyard::checkpoint
