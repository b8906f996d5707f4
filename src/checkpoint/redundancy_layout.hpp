#pragma once

#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "railyard/checkpoint.hpp"

// Works out, from the ranks' locations, which ranks share a cache and which form each parity set.
namespace railyard::checkpoint {

struct RankLocation {
  std::string node;
  std::string cache;  ///< The cache's id.
  std::string failure_group;

  static void fields(auto& self, auto& codec) { codec(self.node, self.cache, self.failure_group); }
};

/// One rank's duties at one cache level.
struct RankRole {
  /// This rank's index among the `cache_ranks` ranks that share its cache.
  std::uint32_t index_in_cache = 0;
  std::uint32_t cache_ranks = 1;
  std::uint32_t node_ranks = 1;
  /// One rank flushes on each node that uses a cache.
  bool flushes = false;
  std::uint32_t flusher_index = 0;
  std::uint32_t cache_flushers = 1;
  std::uint32_t all_flushers = 1;
  /// The rank's parity sets, by ascending number. Of each member, only `rank` is set.
  std::vector<ParitySet> sets;

  [[nodiscard]] bool manages_cache() const { return index_in_cache == 0; }
  static void fields(auto& self, auto& codec) {
    codec(self.index_in_cache, self.cache_ranks, self.node_ranks, self.flushes, self.flusher_index,
          self.cache_flushers, self.all_flushers, self.sets);
  }
};

struct RedundancyLayout {
  std::vector<std::uint32_t> part_of_rank;
  std::vector<RankRole> roles;
  /// Set if there are too few failure groups for the requested redundancy.
  std::string warning;
};

RedundancyLayout make_redundancy_layout(const std::vector<RankLocation>& ranks,
                                        const CacheLevel& level);

}  // namespace railyard::checkpoint
