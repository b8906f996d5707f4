#pragma once

#include "checkpoint/baseline.hpp"
#include "checkpoint/dataset.hpp"
#include "container/ops/save_session.hpp"

namespace railyard::checkpoint {

/// Returns why ranks cannot write straight into a POSIX container. Empty if they can. Also empty
/// for a container in S3, where no user expects a bypass.
std::string why_cannot_bypass(Container& container);

/// Commits files that the ranks have written, durably, into the transfer's own folder. Throws if
/// they differ from `baseline`. Gives them the read-only modes and the times of stored files.
VersionRecord commit_in_place(SaveSession& session, const Dataset& dataset,
                              const std::vector<RankFiles>& files_of_ranks, Baseline& baseline,
                              bool is_routed);

}  // namespace railyard::checkpoint
