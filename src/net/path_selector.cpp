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
constexpr double slow_link_ratio = 3;
constexpr Duration latency_ttl = 2s;
// Differences well below this are noise.
constexpr Duration latency_floor = 5ms;

// The initial window has one request for each such slice of the store's latency. A store that is
// far away also gives each connection little, since TCP's own window is limited.
constexpr Duration latency_per_request = std::chrono::microseconds(400);
constexpr std::uint64_t max_initial_requests = 64;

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

PathSelector::PathSelector(const PathSet& path_set, const PathPolicy& policy, RailLoads& loads,
                           Runtime& runtime)
    : path_set_(path_set),
      policy_(policy),
      runtime_(runtime),
      health_(path_set, policy.health_sensitivity, runtime),
      paths_(path_set.paths.size()),
      turn_(path_set.rails.size() + path_set.endpoints.size()) {
  const std::size_t rail_count = path_set.rails.size();
  const std::size_t endpoint_count = path_set.endpoints.size();

  // Ranks on a node start on different rails among those that are equally near.
  std::map<Distance, std::size_t> seen;
  for (const Rail& rail : path_set.rails) {
    const auto equals = std::ranges::count(path_set.rails, rail.distance, &Rail::distance);
    const CongestionWindow window(divide_up(endpoint_count, rail_count));
    const std::size_t first =
        first_rail(policy.launch.local_rank.value_or(policy.launch.rank), equals, rail_count);
    rails_.push_back({{window, window}, place_after(seen[rail.distance]++, first, equals)});
    rail_loads_.push_back(&loads.of(rail.name));
  }
  for (std::size_t endpoint = 0; endpoint < endpoint_count; ++endpoint) {
    const CongestionWindow window(divide_up(rail_count, endpoint_count));
    endpoints_.push_back(
        {{window, window}, place_after(endpoint, policy.launch.rank, endpoint_count)});
  }
}

const PathSelector::Link& PathSelector::rail_of(std::size_t path) const {
  return rails_[path_set_.paths[path].rail];
}

const PathSelector::Link& PathSelector::endpoint_of(std::size_t path) const {
  return endpoints_[path_set_.paths[path].endpoint];
}

std::array<PathSelector::Link*, 3> PathSelector::links_of(std::size_t path) {
  return {&rails_[path_set_.paths[path].rail], &endpoints_[path_set_.paths[path].endpoint],
          &paths_[path]};
}

std::atomic<std::uint64_t>& PathSelector::rail_load(std::size_t path, Direction direction) const {
  return (*rail_loads_[path_set_.paths[path].rail])[static_cast<std::size_t>(direction)];
}

std::optional<std::size_t> PathSelector::choose(const Choice& choice) const {
  if (choice.options.path) return choice.options.path;
  const auto distance = [&](std::size_t path) {
    return path_set_.rails[path_set_.paths[path].rail].distance;
  };

  Paths paths = healthiest(choice);
  if (policy_.near_only) keep_least(paths, distance);
  if (policy_.strategy == Strategy::rank) {
    keep_least(paths, [&](std::size_t path) {
      return place_after(path_set_.paths[path].endpoint, policy_.launch.rank, endpoints_.size());
    });
  }
  std::erase_if(paths, [&](std::size_t path) { return health_.liveness(path) != Liveness::alive; });

  if (policy_.strategy == Strategy::round_robin) {
    keep_least(paths, [&](std::size_t path) { return endpoint_of(path).last_turn; });
  }
  if (policy_.strategy == Strategy::adaptive) drop_slow_links(paths, choice);
  keep_with_credit(paths, choice);
  keep_least(paths, distance);
  if (policy_.strategy == Strategy::least_connections) {
    keep_least(paths, [&](std::size_t path) {
      return std::pair(endpoint_of(path).attempts(), rail_of(path).attempts());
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
  const std::vector<bool>& allowed = choice.options.endpoints;
  Paths paths;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (health_.liveness(path) == Liveness::dead) continue;
    if (allowed.empty() || allowed[path_set_.paths[path].endpoint]) paths.push_back(path);
  }
  keep_least(paths, [&](std::size_t path) { return -health_.of_path(path); });
  if (choice.tried.empty()) return paths;

  keep_least(paths, [&](std::size_t path) {
    const Path& own = path_set_.paths[path];
    std::size_t same_endpoint = 0;
    for (const std::size_t tried : choice.tried) {
      if (path_set_.paths[tried].endpoint == own.endpoint) ++same_endpoint;
    }
    const bool is_proven = choice.stalled_since &&
                           paths_[path].answered_at > choice.stalled_since &&
                           std::ranges::count(choice.tried, path) == 0;
    return std::tuple(health_.liveness(path) != Liveness::alive, !is_proven, same_endpoint,
                      path_set_.paths[choice.tried.back()].rail == own.rail);
  });
  return paths;
}

// Drops paths whose rail or endpoint is busy and much slower than the best. One request keeps such
// a link full, and more would only have to be hedged at the end.
void PathSelector::drop_slow_links(Paths& paths, const Choice& choice) const {
  if (choice.urgent || !CongestionWindow::is_bulk(choice.bytes)) return;
  const Instant now = runtime_.now();
  const auto drop_slowest = [&](const auto& link_of) {
    const auto window_of = [&](std::size_t path) -> const CongestionWindow& {
      return std::invoke(link_of, this, path).window(choice.options.direction);
    };
    const auto time_on = [&](const CongestionWindow& window) {
      return window.time_for(choice.bytes, now);
    };
    std::optional<double> least;
    for (const std::size_t path : paths) {
      const auto time = time_on(window_of(path));
      if (time && (!least || *time < *least)) least = time;
    }
    std::erase_if(paths, [&](std::size_t path) {
      const CongestionWindow& window = window_of(path);
      return least && window.queued_bytes() > 0 && time_on(window) > slow_link_ratio * *least;
    });
  };
  drop_slowest(&PathSelector::rail_of);
  drop_slowest(&PathSelector::endpoint_of);
}

void PathSelector::keep_with_credit(Paths& paths, const Choice& choice) const {
  const auto lacks_credit = [&](std::size_t path) {
    const Direction direction = choice.options.direction;
    return !rail_of(path).window(direction).has_credit() ||
           (!has_fixed_endpoints() && !endpoint_of(path).window(direction).has_credit());
  };
  if (choice.urgent || !CongestionWindow::is_bulk(choice.bytes)) {
    keep_least(paths, lacks_credit);
  } else {
    std::erase_if(paths, lacks_credit);
  }
}

void PathSelector::keep_fastest(Paths& paths, const Choice& choice) const {
  if (paths.size() < 2) return;
  const Instant now = runtime_.now();
  const Direction direction = choice.options.direction;

  // A link with no measured speed counts as the fastest, so that it gets tried.
  double best_speed = 1;
  for (const Link& rail : rails_) {
    best_speed = std::max(best_speed, rail.window(direction).speed(now).value_or(0));
  }
  // Other selectors change the loads at any time, and the comparisons below need fixed costs.
  std::vector<std::uint64_t> rail_loads(rails_.size());
  for (const std::size_t path : paths)
    rail_loads[path_set_.paths[path].rail] = rail_load(path, direction);
  const auto cost = [&](std::size_t path) {
    if (!CongestionWindow::is_bulk(choice.bytes)) {
      const Link& own = paths_[path];
      const bool fresh = now - own.latency_at < latency_ttl;
      return to_seconds(latency_floor + (fresh ? own.latency.value_or(0s) : 0s)) *
             (1 + rail_of(path).attempts() + endpoint_of(path).attempts());
    }
    const auto time_on = [&](const Link& link, std::uint64_t queued_bytes) {
      return static_cast<double>(queued_bytes + choice.bytes) /
             std::max(link.window(direction).speed(now).value_or(best_speed), 1.0);
    };
    double seconds = time_on(rail_of(path), rail_loads[path_set_.paths[path].rail]);
    for (const Link* link : {&endpoint_of(path), &paths_[path]})
      seconds += time_on(*link, link->window(direction).queued_bytes());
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
  if (CongestionWindow::is_bulk(choice.bytes)) {
    keep_within(slow_link_ratio);
    keep_least(paths, [&](std::size_t path) {
      return endpoint_of(path).window(direction).queued_bytes() > 0;
    });
  }
  keep_within(equal_cost_ratio);
}

Attempt PathSelector::start(std::size_t path, Direction direction, std::uint64_t bytes) {
  const Instant now = runtime_.now();
  ++turn_;
  for (Link* link : links_of(path)) {
    link->window(direction).start(bytes, now);
    link->last_turn = turn_;
  }
  if (CongestionWindow::is_bulk(bytes)) rail_load(path, direction) += bytes;
  return {
      .path = path, .direction = direction, .bytes = bytes, .started = now, .last_progress = now};
}

void PathSelector::advance(Attempt& attempt, std::uint64_t moved_bytes) {
  const Instant now = runtime_.now();
  moved_bytes = std::max(moved_bytes, attempt.moved_bytes);
  if (attempt.holds_credits && CongestionWindow::is_bulk(attempt.bytes)) {
    const std::uint64_t gain =
        std::min(moved_bytes, attempt.bytes) - std::min(attempt.moved_bytes, attempt.bytes);
    for (Link* link : links_of(attempt.path)) link->window(attempt.direction).advance(gain, now);
    rail_load(attempt.path, attempt.direction) -= gain;
  }
  attempt.max_silence = std::max(attempt.max_silence, now - attempt.last_progress);
  if (moved_bytes == attempt.moved_bytes) return;
  if (attempt.moved_bytes == 0) attempt.first_progress = now;
  attempt.moved_bytes = moved_bytes;
  attempt.last_progress = now;
  health_.heard(attempt.path);
}

void PathSelector::note_loss(std::size_t path, std::uint64_t lost_bytes) {
  for (Link* link : links_of(path)) link->window(Direction::up).note_loss(lost_bytes);
}

void PathSelector::release(Attempt& attempt) {
  if (!std::exchange(attempt.holds_credits, false)) return;
  const std::uint64_t unmoved = attempt.bytes - std::min(attempt.moved_bytes, attempt.bytes);
  for (Link* link : links_of(attempt.path)) {
    link->window(attempt.direction).release(attempt.bytes, unmoved, runtime_.now());
  }
  if (CongestionWindow::is_bulk(attempt.bytes))
    rail_load(attempt.path, attempt.direction) -= unmoved;
}

void PathSelector::note_success(const Attempt& attempt) {
  health_.succeeded(attempt.path);
  paths_[attempt.path].answered_at = runtime_.now();
  if (CongestionWindow::is_bulk(attempt.bytes)) return;
  Link& own = paths_[attempt.path];
  own.latency_at = runtime_.now();
  const Duration took = own.latency_at - attempt.started;
  own.latency = own.latency ? (3 * *own.latency + took) / 4 : took;

  if (took >= min_latency_) return;
  min_latency_ = took;
  const auto requests = std::min<std::uint64_t>(took / latency_per_request, max_initial_requests);
  for (std::vector<Link>* links : {&rails_, &endpoints_}) {
    for (Link& link : *links) {
      for (CongestionWindow& window : link.windows) window.start_at(requests / links->size());
    }
  }
}

void PathSelector::note_busy(const Attempt& attempt) {
  health_.heard(attempt.path);
  endpoints_[path_set_.paths[attempt.path].endpoint]
      .window(attempt.direction)
      .shrink(runtime_.now());
}

bool PathSelector::shares_bottleneck(const Attempt& attempt, std::size_t path) const {
  const auto is_shared = [&](const Link& own, const Link& other) {
    return &own == &other && own.window(attempt.direction).is_saturated(runtime_.now());
  };
  return is_shared(rail_of(attempt.path), rail_of(path)) ||
         is_shared(endpoint_of(attempt.path), endpoint_of(path));
}

std::size_t PathSelector::request_window(Direction direction) const {
  const auto total = [&](const std::vector<Link>& links) {
    std::size_t requests = 0;
    for (const Link& link : links) requests += link.window(direction).large_requests();
    return requests;
  };
  return has_fixed_endpoints() ? total(rails_) : std::min(total(rails_), total(endpoints_));
}

// Where the strategy fixes the endpoint, that one has to take whatever the rails can bring.
bool PathSelector::has_fixed_endpoints() const {
  return policy_.strategy == Strategy::rank || policy_.strategy == Strategy::round_robin;
}

bool PathSelector::is_idle() const {
  const auto idle = [](const Link& link) {
    return std::ranges::all_of(link.windows, &CongestionWindow::is_idle);
  };
  return std::ranges::all_of(rails_, idle) && std::ranges::all_of(endpoints_, idle) &&
         std::ranges::all_of(paths_, idle);
}

std::optional<double> PathSelector::time_left(const Attempt& attempt) const {
  // An attempt that shares its links is slow only until the others end, so estimate from the speed
  // of the links.
  const bool alone = rail_of(attempt.path).window(attempt.direction).attempts() == 1 &&
                     endpoint_of(attempt.path).window(attempt.direction).attempts() == 1;
  const auto shared = time_for(attempt.path, attempt.direction, 0);
  const CongestionWindow& own = paths_[attempt.path].window(attempt.direction);
  const auto speed = own.speed(runtime_.now());
  if (!alone || !speed || !shared) return shared;
  return std::max(*shared, static_cast<double>(own.queued_bytes()) / std::max(*speed, 1.0));
}

std::optional<double> PathSelector::time_for(std::size_t path, Direction direction,
                                             std::uint64_t bytes) const {
  std::optional<double> longest;
  for (const Link* link : {&rail_of(path), &endpoint_of(path)}) {
    longest = std::max(longest, link->window(direction).time_for(bytes, runtime_.now()));
  }
  return longest;
}

}  // namespace railyard
