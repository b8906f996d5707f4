#pragma once

#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "railyard/checkpoint.hpp"

// Works out, from the ranks' locations, which ranks share a cache and which form each parity set.
namespace railyard::checkpoint {

struct Whereabouts {
  std::string node;
  std::string cache;  ///< The cache's id.
  std::string failure_group;

  static void fields(auto& self, auto& codec) { codec(self.node, self.cache, self.failure_group); }
};

/// One rank's duties at one cache level.
struct Seat {
  /// This rank's index among the `cache_ranks` ranks that share its cache.
  std::uint32_t place = 0;
  std::uint32_t sharers = 1;
  std::uint32_t node_ranks = 1;
  /// One rank flushes on each node that uses a cache.
  bool flushes = false;
  std::uint32_t flusher_place = 0;
  std::uint32_t cache_flushers = 1;
  std::uint32_t all_flushers = 1;
  /// The rank's parity sets, by ascending number. Of each member, only `rank` is set.
  std::vector<ParitySet> sets;

  [[nodiscard]] bool keeps_cache() const { return place == 0; }
  static void fields(auto& self, auto& codec) {
    codec(self.place, self.sharers, self.node_ranks, self.flushes, self.flusher_place,
          self.cache_flushers, self.all_flushers, self.sets);
  }
};

struct Seating {
  std::vector<std::uint32_t> part_of_rank;
  std::vector<Seat> seats;
  /// Set if there are too few failure groups for the requested redundancy.
  std::string warning;
};

Seating arrange(const std::vector<Whereabouts>& ranks, const CacheLevel& level);

}  // namespace railyard::checkpoint
