#pragma once

#include "container/format/index.hpp"
#include "railyard/containers.hpp"

namespace railyard {

/// Visits the paths at which two trees differ, in order. It reads only their indexes.
void diff_trees(Store& store, const TreeRef& from, const TreeRef& to,
                const Containers::DifferenceVisitor& visit);

}  // namespace railyard
