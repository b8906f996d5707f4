#pragma once

#include "container/gc/prune.hpp"
#include "railyard/containers.hpp"
#include "store/engine.hpp"

namespace railyard {

/// Checks that the versions which `options` choose may go, and prunes them. In a pool, it then
/// finishes destroying the containers that waited for a target.
Pruned prune_versions(EngineHandle& engine, Container& container, const PruneOptions& options);

}  // namespace railyard
