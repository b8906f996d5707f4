#pragma once

#include <algorithm>

#include "checkpoint/cache.hpp"
#include "checkpoint/redundancy_layout.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// A job's caches at one level, as one rank sees them.
struct Level {
  CacheLevel options;
  Cache cache;
  RankRole role;
  std::vector<std::uint32_t> part_of_rank;
  std::string store_id;  ///< The same for levels that share their caches.

  /// How many datasets the cache holds.
  [[nodiscard]] std::uint32_t capacity() const { return std::max(options.cache_size, 1U); }
  /// How many members of a parity set may be lost.
  [[nodiscard]] std::uint32_t protection() const {
    return role.sets.empty() || options.bypass ? 0 : role.sets.front().code.parity_fragments;
  }
  /// Gives the dataset a new attempt id, and this level's mapping of ranks to parts.
  void assign_attempt(Dataset& dataset, std::string attempt) const;
};

/// Throws ErrorKind::damaged. `cause` is appended to the message.
[[noreturn]] void fail_lost_ranks(const std::vector<Rank>& ranks, std::string_view cause = "");

/// Collective; the job must have as many ranks as wrote the dataset. Verifies every cached byte of
/// the dataset, and returns it as it is if all is intact and in its rank's cache. Otherwise gives
/// each rank its files, from another node or from parity, and returns a new attempt with new
/// parity. The old attempt is left unchanged. `make_room` is called before the new one is written.
///
/// Returns nothing if ranks that wrote one file together no longer share a cache. Throws
/// ErrorKind::damaged if too much has been lost.
std::optional<Dataset> recover(Collectives& peers, const Dataset& dataset, const Level& level,
                               const Context& context, const std::function<void()>& make_room);

}  // namespace railyard::checkpoint
