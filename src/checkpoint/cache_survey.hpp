#pragma once

#include "checkpoint/cache.hpp"
#include "container/container.hpp"
#include "railyard/caches.hpp"
#include "store/engine.hpp"

namespace railyard::checkpoint {

/// Whether the container has the dataset, or has had it. A purge of a scratch file system takes
/// files and leaves the log, so the stored copies of this cache's files must be there too. They
/// are read if one is amiss, or if damage has been found in the container.
bool is_durable(const Container& container, const CachedDataset& cached, const Dataset& dataset);

/// See Caches::list().
std::vector<CacheEntry> survey_caches(EngineHandle& engine, const std::string& base);

/// Removes the entries that `options` choose, and marks them.
void clean_caches(std::vector<CacheEntry>& entries, const CleanOptions& options,
                  const Context& context);

}  // namespace railyard::checkpoint
