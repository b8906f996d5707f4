#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/job.hpp"

namespace railyard::checkpoint {
namespace {

struct CommonLevel {
  CacheLevel level;
  bool has_redundancy = false;
  Redundancy redundancy = Redundancy::single;

  static void fields(auto& self, auto& codec) {
    auto& level = self.level;
    codec(level.cache_size, level.bypass, self.has_redundancy, self.redundancy, level.set_size,
          level.set_failures, level.interval, level.for_output);
  }
};

/// The options that rank 0 sends to all ranks. Only rank 0 uses the remaining options.
struct Common {
  CheckpointOptions options;
  std::vector<CommonLevel> levels;

  static void fields(auto& self, auto& codec) {
    auto& options = self.options;
    codec(options.container, options.prefix, self.levels, options.flush_every,
          options.flush_in_background, options.flush_bytes_per_second, options.keep, options.fetch,
          options.global_restart, options.purge_cache, options.current, options.evict_unflushed,
          options.allow_empty, options.outside_links, options.incremental,
          options.restarts_from_folder);
  }
};

void check(const std::vector<CacheLevel>& levels) {
  if (std::ranges::none_of(levels, [](const CacheLevel& level) { return level.interval == 1; })) {
    fail(ErrorKind::invalid,
         "no cache level has the interval 1, so some checkpoints would have none; add one");
  }
  for (const CacheLevel& level : levels) {
    if (level.interval == 0 || level.set_size < 2 || level.set_size > ErasureCode::max_fragments) {
      fail(ErrorKind::invalid,
           "a cache level has the interval {} and the set size {}; give an interval of at least 1, "
           "and a size from 2 to {}",
           level.interval, level.set_size, ErasureCode::max_fragments);
    }
    if (level.redundancy == Redundancy::reed_solomon &&
        (level.set_failures == 0 || level.set_failures >= level.set_size)) {
      fail(ErrorKind::invalid, "a set of {} cannot outlive {} failures; give from 1 to {}",
           level.set_size, level.set_failures, level.set_size - 1);
    }
  }
}

}  // namespace

CheckpointOptions agree_on_options(Collectives& peers, CheckpointOptions options,
                                   const Environment& environment) {
  const auto common = peers.broadcast<Common>([&] {
    check(options.levels);
    const Location prefix =
        Location::parse(options.prefix.empty() ? "." : options.prefix).resolved();
    if (prefix.bucket) {
      fail(ErrorKind::invalid,
           "the prefix {} is not a folder; name the folder that the application writes in, and "
           "give S3 as the container, in RAILYARD_CONTAINER",
           options.prefix);
    }
    options.prefix = prefix.text();
    if (options.container.empty())
      options.container = lookup(environment, "RAILYARD_CONTAINER").value_or(options.prefix);
    options.container = Location::parse(options.container).resolved().text();
    Common leaders{options};
    for (const CacheLevel& level : options.levels) {
      leaders.levels.push_back(
          {level, level.redundancy.has_value(), level.redundancy.value_or(Redundancy::single)});
    }
    return leaders;
  });
  peers.run_all([&] {
    if (options.levels.size() == common.levels.size()) return;
    fail(ErrorKind::invalid, "it has {} cache levels, but rank 0 has {}; give all ranks the same",
         options.levels.size(), common.levels.size());
  });
  if (peers.is_leader()) return options;

  CheckpointOptions agreed = common.options;
  agreed.levels.clear();
  for (const auto& [level, has_redundancy, redundancy] : common.levels) {
    const CacheLevel& own = options.levels[agreed.levels.size()];
    CacheLevel& mine = agreed.levels.emplace_back(level);
    if (has_redundancy) mine.redundancy = redundancy;
    mine.cache = own.cache;
    mine.failure_group = own.failure_group;
  }
  return agreed;
}

}  // namespace railyard::checkpoint
