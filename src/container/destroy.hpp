#pragma once

#include "container/prune.hpp"

namespace railyard {

/// Removes every version and transfer, and then the container's own files. It may be killed and run
/// again. Nothing if there is neither a container nor the remains of one.
std::optional<Pruned> destroy(Container& container, bool dry_run);

/// Does nothing if that is not allowed.
void remove_root_if_empty(Store& store);

}  // namespace railyard
