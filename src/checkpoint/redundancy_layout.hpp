#pragma once

#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "railyard/checkpoint.hpp"

// From where the ranks are, to who shares a cache and who protects whom.
namespace railyard::checkpoint {

struct Whereabouts {
  std::string node;
  std::string cache;  ///< Its id.
  std::string failure_group;

  static void fields(auto& self, auto& codec) { codec(self.node, self.cache, self.failure_group); }
};

/// One rank's place at one level.
struct Seat {
  std::uint32_t place = 0;  ///< Among the ranks that share its cache.
  std::uint32_t sharers = 1;
  std::uint32_t node_ranks = 1;
  bool flushes = false;  ///< One rank does for each node of a cache.
  std::uint32_t flusher_place = 0;
  std::uint32_t cache_flushers = 1;
  std::uint32_t all_flushers = 1;
  std::vector<ParitySet> sets;  ///< In order of their numbers. The shares have only their ranks.

  [[nodiscard]] bool keeps_cache() const { return place == 0; }
  static void fields(auto& self, auto& codec) {
    codec(self.place, self.sharers, self.node_ranks, self.flushes, self.flusher_place,
          self.cache_flushers, self.all_flushers, self.sets);
  }
};

struct Seating {
  std::vector<std::uint32_t> part_of_rank;
  std::vector<Seat> seats;
  std::string warning;  ///< If there are too few failure groups for what was asked.
};

Seating arrange(const std::vector<Whereabouts>& ranks, const CacheLevel& level);

}  // namespace railyard::checkpoint
