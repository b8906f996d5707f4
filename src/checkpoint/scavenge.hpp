#pragma once

#include <vector>

#include "checkpoint/cache.hpp"
#include "railyard/client.hpp"

namespace railyard::checkpoint {

/// Runs one scavenger. Saves the cache's outputs, oldest first, and then the newest checkpoint.
/// Skips checkpoints that follow a lost output, so that the next run writes that output again.
std::vector<ScavengedDataset> scavenge(const Cache& cache, Store& store,
                                       const ScavengeOptions& options, Duration wait,
                                       Context& context);

}  // namespace railyard::checkpoint
