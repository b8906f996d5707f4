#pragma once

#include <functional>
#include <vector>

#include "checkpoint/flush_session.hpp"

namespace railyard::checkpoint {

struct ScavengeResult {
  FlushSession::End end = FlushSession::End::unfinished;
  /// The ranks that cannot be rebuilt. Empty if the worker left because of `should_leave`.
  std::vector<Rank> missing;
  std::vector<Rank> rebuilt;
};

/// Flushes this cache's part of a dataset, unless `cached` is null. Then helps other workers until
/// the dataset is committed or given up. A part with no heartbeat for `wait` is rebuilt from
/// parity. While idle, the worker calls `should_leave`, and returns early if that is true.
ScavengeResult scavenge_dataset(Container& container, const Dataset& dataset,
                                const CachedDataset* cached, Duration wait, Context& context,
                                const std::function<bool(const Container&)>& should_leave = {});

}  // namespace railyard::checkpoint
