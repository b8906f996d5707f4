// A cache knows its container by location, where another may stand later: the user has removed a
// run and begun anew, or the same bucket name is used at two sites. Sequences of two containers
// cannot be compared, so each dataset records the *lineage* of its own.
//
// A container's lineage is its id. But one that takes the place of a lost container, and gets that
// one's cached datasets before anything else, takes over the lost one's lineage.
#pragma once

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// The container must be open.
std::string lineage_of(const Container& container);

/// Whether the open container has a history of its own, to which the dataset does not belong.
bool is_foreign(const Container& container, const Dataset& dataset);

/// What to do if the container of a lineage is not there. A job that has seen it waits, as its file
/// system may be unmounted.
enum class IfGone : std::uint8_t { create, fail };

/// Opens or creates the container, to store datasets of this lineage, which may be empty. Throws
/// ErrorKind::conflict if they are foreign to it, and as open_unless_first_run() does.
void open_for_lineage(Container& container, const std::string& lineage,
                      IfGone if_gone = IfGone::create);

}  // namespace railyard::checkpoint
