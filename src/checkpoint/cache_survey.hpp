#pragma once

#include "checkpoint/cache.hpp"
#include "railyard/caches.hpp"
#include "store/engine.hpp"

namespace railyard::checkpoint {

/// See Caches::list().
std::vector<CacheEntry> survey_caches(EngineHandle& engine, const std::string& base);

/// Removes the entries that `options` choose, and marks them.
void clean_caches(std::vector<CacheEntry>& entries, const CleanOptions& options,
                  const Context& context);

}  // namespace railyard::checkpoint
