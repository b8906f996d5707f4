// Replicas keep the order of their originals, in whatever order they are made. So each leaves as
// many sequences free before it as its original has, and an older one takes its place among those.
#pragma once

#include <cstdint>
#include <optional>

#include "container/format/catalogue.hpp"

namespace railyard {

/// Whether both are replicas of one version, perhaps from before and after it was mended.
bool have_one_original(const PendingVersion& left, const PendingVersion& right);

/// A sequence for a new replica; its original's own, if that was in this very container. Nothing if
/// none is free below the later versions. May raise `next.last_sequence`.
std::optional<std::uint64_t> sequence_for_replica(const PendingVersion& replica, Record& next,
                                                  Catalogue& catalogue);

}  // namespace railyard
