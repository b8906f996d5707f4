#pragma once

#include "checkpoint/cache.hpp"
#include "checkpoint/redundancy_layout.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// A job's caches at one level, as one rank sees them.
struct Level {
  CacheLevel options;
  Cache cache;
  Seat seat;
  std::vector<std::uint32_t> part_of_rank;
  std::string warning;
  std::string store_id;  ///< The same for levels that share their caches.

  /// Makes the dataset a new attempt, in these caches.
  void adopt(Dataset& dataset, std::string attempt) const;
};

/// Collective, for as many ranks as wrote the dataset. Checks every byte that the caches hold of
/// it. Unless all is whole and in place, brings each rank its files, from another node or from
/// parity, as a new attempt that is protected afresh; the old one is left as it was.
///
/// Nothing if ranks that wrote one file no longer share a cache. Throws ErrorKind::damaged if too
/// much has been lost.
std::optional<Dataset> recover(Peers& peers, const Dataset& dataset, const Level& level,
                               const Context& context);

}  // namespace railyard::checkpoint
