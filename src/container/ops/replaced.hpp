#pragma once

#include "container/ops/history.hpp"

// When a job's dataset takes the name of a checkpoint, the checkpoint is not deleted with the
// commit: the dataset may be empty, no checkpoint, or still being written. It is kept under the
// name "replaced~SEQUENCE" until a later checkpoint is known to be good.
namespace railyard {

/// Whether a job can restart from this version, and it has bytes.
bool is_good_checkpoint(const PendingVersion& transfer);

std::string replaced_name(const PendingVersion& transfer);
bool is_replaced(const PendingVersion& transfer);

/// Whether `holder`, which has the name of a dataset that is not stored yet, makes storing that
/// dataset needless. A later holder that does not leaves it to be stored under replaced_name().
bool supersedes(const PendingVersion& holder, const PendingVersion& dataset);

/// Renames `holder`, whose name `successor` is being committed with, if the rule above covers it.
/// Otherwise returns false.
bool rename_as_replaced(VersionRecord holder, const PendingVersion& successor,
                        Catalogue& catalogue);

/// Selects the replaced checkpoints that a later checkpoint with bytes follows.
VersionFilter replaced_checkpoints();

/// Call after a dataset has been withdrawn. Gives the version name back to the checkpoint that the
/// dataset replaced, if there is one, and returns that checkpoint.
std::optional<VersionRecord> reinstate_replaced(Container& container,
                                                const PendingVersion& withdrawn);

}  // namespace railyard
