#pragma once

#include <set>

#include "container/pool/pool.hpp"
#include "railyard/pools.hpp"

// Inspects a pool, and changes nothing.
namespace railyard {

[[noreturn]] void fail_no_pool(const Location& location);
Pool require_pool(EngineHandle& engine, const Location& location);

/// The pool's targets, each with the problem that disables it, if any.
std::vector<TargetInfo> probe_targets(EngineHandle& engine, const Pool& pool);

/// The labels of containers that are on the targets, but not among the `labels` of the pool's own
/// location.
std::set<std::string> lost_labels(EngineHandle& engine, const Pool& pool,
                                  const std::vector<TargetInfo>& targets,
                                  const std::vector<std::string>& labels);

PoolInfo describe_pool(EngineHandle& engine, const Pool& pool);
/// In the order of their labels.
std::vector<ContainerInfo> describe_containers(EngineHandle& engine, const Pool& pool);

}  // namespace railyard
