// Replicas keep the order of their originals, in whatever order they are made. So each leaves as
// many sequences free before it as its original has, and an older one takes its place among those.
#pragma once

#include "container/format/catalogue.hpp"

namespace railyard {

/// Whether both are replicas of one version, perhaps from before and after it was mended.
bool have_one_original(const PendingVersion& left, const PendingVersion& right);

/// A free sequence for a new replica. If the original was in this very container, that is its own,
/// or the next free one. May raise `next.last_sequence`.
std::uint64_t sequence_for_replica(const Original& original, Record& next, Catalogue& catalogue);

}  // namespace railyard
