#pragma once

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// Commits files that the ranks have written, durably, into the transfer's own folder.
VersionRecord commit_in_place(Container& container, const Reservation& transfer,
                              const Dataset& dataset, const std::vector<Share>& shares);

}  // namespace railyard::checkpoint
