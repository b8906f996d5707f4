// A cache knows its container by location, where another may stand later: the user has removed a
// run and begun anew, or two sites have buckets of one name. Sequences of two containers cannot be
// compared, so each dataset records its container's id, and is *foreign* to any other.
//
// But a container that has no history of its own may *adopt* the datasets of a lost one. It records
// the highest sequence that it has adopted, and gives out only higher ones.
#pragma once

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// Whether the dataset is another container's, and the open one cannot adopt it.
bool is_foreign(const Container& container, const Dataset& dataset);

/// What to do if a dataset's container is not there. A job that has seen it waits, as its file
/// system may be unmounted.
enum class IfGone : std::uint8_t { create, fail };

/// Opens or creates the container, which adopts the dataset if it must. Throws ErrorKind::conflict
/// if that is foreign, and as open_unless_first_run() does.
void open_for(Container& container, const Dataset& dataset, IfGone if_gone);

}  // namespace railyard::checkpoint
