#pragma once

#include "checkpoint/baseline.hpp"
#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// Why ranks cannot write straight into a container that is a folder. Empty if they can, and for a
/// container in S3, where nobody expects it.
std::string hindrance_to_bypass(Container& container);

/// Commits files that the ranks have written, durably, into the transfer's own folder. They must
/// still be as in the baseline, and then get the modes and times of stored files.
VersionRecord commit_in_place(Container& container, const Reservation& transfer,
                              const Dataset& dataset, const std::vector<Share>& shares,
                              Baseline& baseline);

}  // namespace railyard::checkpoint
