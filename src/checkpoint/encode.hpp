#pragma once

#include "checkpoint/cache.hpp"
#include "checkpoint/redundancy_layout.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// Reads the rank's files below `folder`, and sets the checksums and hashes in `rank_files`.
void take_checksums(RankFiles& rank_files, Store& store, const std::string& folder,
                    const RankRole& role, const Context& context);

/// Collective. Turns durable files into a complete dataset: computes checksums and parity in one
/// pass, writes each rank's manifest, and marks the caches complete. If `rank_files` has checksums
/// already, throws ErrorKind::damaged unless the files match them.
void encode_and_mark(Collectives& peers, const Dataset& dataset, const CachedDataset& cached,
                     RankFiles rank_files, const RankRole& role, const Context& context);

}  // namespace railyard::checkpoint
