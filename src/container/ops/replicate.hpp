#pragma once

#include <optional>
#include <string>
#include <vector>

#include "container/ops/save.hpp"
#include "railyard/containers.hpp"

namespace railyard {

/// Saves versions of `source`, oldest first, in the container at the root of `store`, and returns
/// their names. With `worker`, a crew shares the work. `node` names this host.
std::vector<std::string> replicate(const Container& source, Store& store,
                                   const ReplicateOptions& options,
                                   const std::optional<WorkerSetup>& worker,
                                   const std::string& node, Context& context);

}  // namespace railyard
