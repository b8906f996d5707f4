#include "net/path_selector.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace railyard {
namespace {

constexpr double equal_cost_ratio = 1.1;
// Links that share a bottleneck, or are shared with other nodes, differ by less than this.
constexpr double crawling_ratio = 3;
constexpr Duration latency_keeps_for = 2s;
// Differences well below this are noise.
constexpr Duration latency_floor = 5ms;

// Drops all but the paths with the least key.
void keep_least(std::vector<std::size_t>& paths, const auto& key) {
  if (paths.size() < 2) return;
  auto least = key(paths.front());
  for (const std::size_t path : paths) least = std::min(least, key(path));
  std::erase_if(paths, [&](std::size_t path) { return least < key(path); });
}

std::size_t place_after(std::size_t index, std::size_t first, std::size_t count) {
  return (index + count - first % count) % count;
}

// Which of its `near` rails a rank starts on. A launcher places ranks on CPU sockets in blocks or
// round-robin, and does not say which. Shifting by one more after each cycle spreads a socket's
// ranks over its rails in both cases.
std::size_t first_rail(std::size_t local_rank, std::size_t near, std::size_t all) {
  const std::size_t sockets = std::max<std::size_t>(all / near, 1);
  return local_rank + local_rank / std::lcm(near, sockets);
}

}  // namespace

PathSelector::PathSelector(const Fabric& fabric, const PathPolicy& policy, Runtime& runtime)
    : fabric_(fabric),
      policy_(policy),
      runtime_(runtime),
      health_(fabric, policy.health_sensitivity, runtime),
      paths_(fabric.paths.size()),
      turn_(fabric.rails.size() + fabric.endpoints.size()) {
  const std::size_t rail_count = fabric.rails.size();
  const std::size_t endpoint_count = fabric.endpoints.size();

  // Ranks on a node start on different rails among those that are equally near.
  std::map<Distance, std::size_t> seen;
  for (const Rail& rail : fabric.rails) {
    const auto equals = std::ranges::count(fabric.rails, rail.distance, &Rail::distance);
    const Lane lane(divide_up(endpoint_count, rail_count));
    const std::size_t first =
        first_rail(policy.launch.local_rank.value_or(policy.launch.rank), equals, rail_count);
    rails_.push_back({{lane, lane}, place_after(seen[rail.distance]++, first, equals)});
  }
  for (std::size_t endpoint = 0; endpoint < endpoint_count; ++endpoint) {
    const Lane lane(divide_up(rail_count, endpoint_count));
    endpoints_.push_back({{lane, lane}, place_after(endpoint, policy.launch.rank, endpoint_count)});
  }
}

const PathSelector::Link& PathSelector::rail_of(std::size_t path) const {
  return rails_[fabric_.paths[path].rail];
}

const PathSelector::Link& PathSelector::endpoint_of(std::size_t path) const {
  return endpoints_[fabric_.paths[path].endpoint];
}

std::array<PathSelector::Link*, 3> PathSelector::links_of(std::size_t path) {
  return {&rails_[fabric_.paths[path].rail], &endpoints_[fabric_.paths[path].endpoint],
          &paths_[path]};
}

std::optional<std::size_t> PathSelector::choose(const Choice& choice) const {
  if (choice.demand.path) return choice.demand.path;
  const auto distance = [&](std::size_t path) {
    return fabric_.rails[fabric_.paths[path].rail].distance;
  };

  Paths paths = healthiest(choice);
  if (policy_.near_only) keep_least(paths, distance);
  if (policy_.strategy == Strategy::rank) {
    keep_least(paths, [&](std::size_t path) {
      return place_after(fabric_.paths[path].endpoint, policy_.launch.rank, endpoints_.size());
    });
  }
  std::erase_if(paths, [&](std::size_t path) { return health_.reach(path) != Reach::alive; });

  if (policy_.strategy == Strategy::round_robin) {
    keep_least(paths, [&](std::size_t path) { return endpoint_of(path).last_turn; });
  }
  if (policy_.strategy == Strategy::adaptive) drop_crawling(paths, choice);
  keep_with_credit(paths, choice);
  keep_least(paths, distance);
  if (policy_.strategy == Strategy::least_connections) {
    keep_least(paths, [&](std::size_t path) {
      return std::pair(endpoint_of(path).flights(), rail_of(path).flights());
    });
  } else {
    keep_fastest(paths, choice);
  }
  keep_least(paths, [&](std::size_t path) {
    return std::pair(rail_of(path).last_turn, endpoint_of(path).last_turn);
  });
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

PathSelector::Paths PathSelector::healthiest(const Choice& choice) const {
  const std::vector<bool>& allowed = choice.demand.endpoints;
  Paths paths;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (health_.reach(path) == Reach::dead) continue;
    if (allowed.empty() || allowed[fabric_.paths[path].endpoint]) paths.push_back(path);
  }
  keep_least(paths, [&](std::size_t path) { return -health_.of_path(path); });
  if (choice.tried.empty()) return paths;

  keep_least(paths, [&](std::size_t path) {
    const Path& own = fabric_.paths[path];
    std::size_t same_endpoint = 0;
    for (const std::size_t tried : choice.tried) {
      if (fabric_.paths[tried].endpoint == own.endpoint) ++same_endpoint;
    }
    return std::tuple(health_.reach(path) != Reach::alive, same_endpoint,
                      fabric_.paths[choice.tried.back()].rail == own.rail);
  });
  return paths;
}

// Drops paths whose rail or endpoint is busy and much slower than the best. One request keeps such
// a link full, and more would only have to be hedged at the end.
void PathSelector::drop_crawling(Paths& paths, const Choice& choice) const {
  if (choice.urgent || !Lane::is_bulk(choice.bytes)) return;
  const Instant now = runtime_.now();
  const auto drop_slowest = [&](const auto& link_of) {
    const auto lane_of = [&](std::size_t path) -> const Lane& {
      return std::invoke(link_of, this, path).lane(choice.demand.direction);
    };
    const auto time_on = [&](const Lane& lane) { return lane.time_for(choice.bytes, now); };
    std::optional<double> least;
    for (const std::size_t path : paths) {
      const auto time = time_on(lane_of(path));
      if (time && (!least || *time < *least)) least = time;
    }
    std::erase_if(paths, [&](std::size_t path) {
      const Lane& lane = lane_of(path);
      return least && lane.queued_bytes() > 0 && time_on(lane) > crawling_ratio * *least;
    });
  };
  drop_slowest(&PathSelector::rail_of);
  drop_slowest(&PathSelector::endpoint_of);
}

void PathSelector::keep_with_credit(Paths& paths, const Choice& choice) const {
  // Where the strategy fixes the endpoint, that one has to take whatever the rails can bring.
  const bool endpoint_is_fixed =
      policy_.strategy == Strategy::rank || policy_.strategy == Strategy::round_robin;
  const auto lacks_credit = [&](std::size_t path) {
    const Direction direction = choice.demand.direction;
    return !rail_of(path).lane(direction).has_credit() ||
           (!endpoint_is_fixed && !endpoint_of(path).lane(direction).has_credit());
  };
  if (choice.urgent || !Lane::is_bulk(choice.bytes)) {
    keep_least(paths, lacks_credit);
  } else {
    std::erase_if(paths, lacks_credit);
  }
}

void PathSelector::keep_fastest(Paths& paths, const Choice& choice) const {
  if (paths.size() < 2) return;
  const Instant now = runtime_.now();
  const Direction direction = choice.demand.direction;

  // A link with no measured speed counts as the fastest, so that it gets tried.
  double best_speed = 1;
  for (const Link& rail : rails_) {
    best_speed = std::max(best_speed, rail.lane(direction).speed(now).value_or(0));
  }
  const auto cost = [&](std::size_t path) {
    if (!Lane::is_bulk(choice.bytes)) {
      const Link& own = paths_[path];
      const bool fresh = now - own.latency_at < latency_keeps_for;
      return to_seconds(latency_floor + (fresh ? own.latency.value_or(0s) : 0s)) *
             (1 + rail_of(path).flights() + endpoint_of(path).flights());
    }
    double seconds = 0;
    for (const Link* link : {&rail_of(path), &endpoint_of(path), &paths_[path]}) {
      const Lane& lane = link->lane(direction);
      seconds += static_cast<double>(lane.queued_bytes() + choice.bytes) /
                 std::max(lane.speed(now).value_or(best_speed), 1.0);
    }
    return seconds;
  };

  const auto keep_within = [&](double ratio) {
    double least = cost(paths.front());
    for (const std::size_t path : paths) least = std::min(least, cost(path));
    std::erase_if(paths, [&](std::size_t path) { return cost(path) > least * ratio; });
  };
  // Prefer idle endpoints. Behind one saturated rail, an endpoint seems faster just for having more
  // of the rail's requests, so by speed alone nodes would crowd some endpoints and leave others
  // idle.
  if (Lane::is_bulk(choice.bytes)) {
    keep_within(crawling_ratio);
    keep_least(paths, [&](std::size_t path) {
      return endpoint_of(path).lane(direction).queued_bytes() > 0;
    });
  }
  keep_within(equal_cost_ratio);
}

Flight PathSelector::board(std::size_t path, Direction direction, std::uint64_t bytes) {
  const Instant now = runtime_.now();
  ++turn_;
  for (Link* link : links_of(path)) {
    link->lane(direction).board(bytes, now);
    link->last_turn = turn_;
  }
  return {
      .path = path, .direction = direction, .bytes = bytes, .started = now, .last_progress = now};
}

void PathSelector::advance(Flight& flight, std::uint64_t moved_bytes) {
  const Instant now = runtime_.now();
  moved_bytes = std::max(moved_bytes, flight.moved_bytes);
  if (flight.boarded && Lane::is_bulk(flight.bytes)) {
    const std::uint64_t gain =
        std::min(moved_bytes, flight.bytes) - std::min(flight.moved_bytes, flight.bytes);
    for (Link* link : links_of(flight.path)) link->lane(flight.direction).advance(gain, now);
  }
  flight.longest_silence = std::max(flight.longest_silence, now - flight.last_progress);
  if (moved_bytes == flight.moved_bytes) return;
  if (flight.moved_bytes == 0) flight.first_progress = now;
  flight.moved_bytes = moved_bytes;
  flight.last_progress = now;
  health_.heard(flight.path);
}

void PathSelector::leave(Flight& flight) {
  if (!std::exchange(flight.boarded, false)) return;
  const std::uint64_t unmoved = flight.bytes - std::min(flight.moved_bytes, flight.bytes);
  for (Link* link : links_of(flight.path)) {
    link->lane(flight.direction).leave(flight.bytes, unmoved, runtime_.now());
  }
}

void PathSelector::note_success(const Flight& flight) {
  health_.succeeded(flight.path);
  if (Lane::is_bulk(flight.bytes)) return;
  Link& own = paths_[flight.path];
  own.latency_at = runtime_.now();
  const Duration took = own.latency_at - flight.started;
  own.latency = own.latency ? (3 * *own.latency + took) / 4 : took;
}

void PathSelector::note_busy(const Flight& flight) {
  health_.heard(flight.path);
  endpoints_[fabric_.paths[flight.path].endpoint].lane(flight.direction).shrink(runtime_.now());
}

bool PathSelector::is_idle() const {
  const auto idle = [](const Link& link) {
    return std::ranges::all_of(link.lanes, &Lane::is_idle);
  };
  return std::ranges::all_of(rails_, idle) && std::ranges::all_of(endpoints_, idle) &&
         std::ranges::all_of(paths_, idle);
}

std::optional<double> PathSelector::time_left(const Flight& flight) const {
  // An attempt that shares its links is slow only until the others end, so estimate from the speed
  // of the links.
  const bool alone = rail_of(flight.path).lane(flight.direction).flights() == 1 &&
                     endpoint_of(flight.path).lane(flight.direction).flights() == 1;
  const auto shared = time_for(flight.path, flight.direction, 0);
  const Lane& own = paths_[flight.path].lane(flight.direction);
  const auto speed = own.speed(runtime_.now());
  if (!alone || !speed || !shared) return shared;
  return std::max(*shared, static_cast<double>(own.queued_bytes()) / std::max(*speed, 1.0));
}

std::optional<double> PathSelector::time_for(std::size_t path, Direction direction,
                                             std::uint64_t bytes) const {
  std::optional<double> longest;
  for (const Link* link : {&rail_of(path), &endpoint_of(path)}) {
    longest = std::max(longest, link->lane(direction).time_for(bytes, runtime_.now()));
  }
  return longest;
}

}  // namespace railyard
