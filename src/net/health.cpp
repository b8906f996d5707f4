#include "net/health.hpp"

#include <algorithm>

namespace railyard {
namespace {

constexpr Duration min_suspect_timeout = 100ms;
constexpr Duration min_answer_timeout = 300ms;
constexpr Duration initial_answer_timeout = 1s;
// A full queue drops packets, so one lost probe proves nothing.
constexpr int probes_before_dead = 3;
constexpr Duration dead_probe_interval = 500ms;
constexpr Duration min_probe_back_off = 100ms;
constexpr Duration max_probe_back_off = 2s;
constexpr Duration neighbour_probe_interval = 5s;
constexpr std::size_t max_probes_per_tick = 64;

}  // namespace

Health::Health(const PathSet& path_set, int sensitivity, const Runtime& runtime)
    : path_set_(path_set),
      sensitivity_(sensitivity),
      runtime_(runtime),
      paths_(path_set.paths.size()),
      link_up_(path_set.rails.size(), true) {
  // With a single path, the first request serves as the probe.
  if (paths_.size() == 1) paths_.front().liveness = Liveness::alive;
}

Liveness Health::liveness(std::size_t path) const {
  return link_up_[path_set_.paths[path].rail] ? paths_[path].liveness : Liveness::dead;
}

int Health::of_path(std::size_t path) const {
  return link_up_[path_set_.paths[path].rail] ? paths_[path].health : 0;
}

Duration Health::suspect_timeout() const {
  return min_suspect_timeout + 2 * round_trip_.value_or(0s);
}

Duration Health::answer_timeout() const {
  return round_trip_ ? std::max(min_answer_timeout, 4 * *round_trip_) : initial_answer_timeout;
}

void Health::heard(std::size_t path) {
  State& state = paths_[path];
  state.heard = runtime_.now();
  if (state.liveness == Liveness::dead) {
    state.revived = state.next_probe = state.heard;
    changed_ = changed_.value_or(state.heard);
  }
  state.liveness = Liveness::alive;
  state.first_unanswered_probe.reset();
}

void Health::mark_suspect(std::size_t path, Instant since) {
  State& state = paths_[path];
  if (paths_.size() == 1 || state.liveness != Liveness::alive || state.heard > since) return;
  state.liveness = Liveness::suspect;
  state.next_probe = runtime_.now();
}

bool Health::are_neighbours(std::size_t path, std::size_t other) const {
  return path_set_.paths[path].rail == path_set_.paths[other].rail ||
         path_set_.paths[path].endpoint == path_set_.paths[other].endpoint;
}

void Health::mark_neighbours_suspect(std::size_t path, Instant since) {
  for (std::size_t other = 0; other < paths_.size(); ++other) {
    if (are_neighbours(path, other)) mark_suspect(other, since);
  }
}

void Health::schedule_neighbour_probes(std::size_t path) {
  if (path_set_.rails.size() == 1 || path_set_.endpoints.size() == 1)
    return;  // No end to rule out.
  const Instant now = runtime_.now();
  for (std::size_t other = 0; other < paths_.size(); ++other) {
    State& state = paths_[other];
    if (!are_neighbours(path, other) || is_sick(other) || now < state.next_neighbour_probe)
      continue;
    state.neighbour_failed = true;
    state.next_neighbour_probe = now + neighbour_probe_interval;
  }
}

void Health::lower_health(State& state, std::string cause) {
  state.health = std::max(state.health - sensitivity_, 0);
  state.cause = std::move(cause);
  state.worsened = true;
  state.neighbour_failed = false;
  changed_ = changed_.value_or(runtime_.now());
}

void Health::succeeded(std::size_t path) {
  heard(path);
  State& state = paths_[path];
  state.failures_in_a_row = 0;
  if (state.health == full) return;
  state.health = std::min(state.health + sensitivity_, full);
  changed_ = changed_.value_or(state.heard);
}

void Health::failed(std::size_t path, std::string cause) {
  count_failure(paths_[path], std::move(cause));
  if (is_sick(path)) schedule_neighbour_probes(path);
}

void Health::count_failure(State& state, std::string cause) {
  lower_health(state, std::move(cause));
  // Back off exponentially, so that a gateway which answers probes but fails real requests is
  // avoided for longer each time.
  const unsigned doublings = std::min(state.failures_in_a_row++, 8U);
  if (state.liveness == Liveness::alive) {
    state.next_probe =
        runtime_.now() + std::min(min_probe_back_off * (1 << doublings), max_probe_back_off);
  }
}

void Health::unreachable(std::size_t path, std::string cause) {
  State& state = paths_[path];
  if (state.liveness == Liveness::dead) {
    state.cause = std::move(cause);
    return;
  }
  lower_health(state, std::move(cause));
  state.liveness = Liveness::dead;
  state.next_probe = runtime_.now() + min_probe_back_off;
  mark_neighbours_suspect(path, state.first_unanswered_probe.value_or(runtime_.now()));
  state.first_unanswered_probe.reset();
}

void Health::set_link(std::size_t rail, bool up) {
  if (link_up_[rail] == up) return;
  link_up_[rail] = up;
  changed_ = changed_.value_or(runtime_.now());
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (path_set_.paths[path].rail != rail) continue;
    if (!up) lower_health(paths_[path], "its link is down");
    paths_[path].liveness = Liveness::dead;
    paths_[path].next_probe = runtime_.now();
  }
}

std::vector<Probe> Health::tick() {
  const Instant now = runtime_.now();
  std::vector<Probe> probes;
  // Suspect paths go first: requests are waiting for them.
  for (const bool urgent : {true, false}) {
    for (std::size_t path = 0; path < paths_.size() && probes.size() < max_probes_per_tick;
         ++path) {
      if (!link_up_[path_set_.paths[path].rail]) continue;
      if ((paths_[path].liveness == Liveness::suspect) != urgent) continue;
      if (const auto probe = tick_path(path, now)) probes.push_back(*probe);
    }
  }
  return probes;
}

std::optional<Probe> Health::tick_path(std::size_t path, Instant now) {
  State& state = paths_[path];
  if (state.liveness == Liveness::suspect && state.first_unanswered_probe &&
      now - *state.first_unanswered_probe >= answer_timeout()) {
    unreachable(path, "no answer");
  }
  if (now < state.next_probe) return std::nullopt;

  switch (state.liveness) {
    case Liveness::suspect:
      if (state.first_unanswered_probe)
        mark_neighbours_suspect(path, *state.first_unanswered_probe);
      state.first_unanswered_probe = state.first_unanswered_probe.value_or(now);
      state.next_probe = now + answer_timeout() / probes_before_dead;
      return Probe{path, Probe::Kind::connect};
    case Liveness::dead:
      if (state.first_unanswered_probe) state.health = std::max(state.health - sensitivity_, 0);
      state.first_unanswered_probe = now;
      state.next_probe = now + dead_probe_interval;
      return Probe{path, Probe::Kind::connect};
    case Liveness::alive:
      if ((state.health == full && !state.neighbour_failed) || state.request_probe_out)
        return std::nullopt;
      state.request_probe_out = true;
      return Probe{path, Probe::Kind::request};
  }
  return std::nullopt;
}

void Health::probe_ended(const Probe& probe, Duration took, const std::string& failure) {
  State& state = paths_[probe.path];
  if (probe.kind == Probe::Kind::connect) {
    if (!failure.empty()) {
      if (state.heard < runtime_.now() - took) unreachable(probe.path, failure);
      return;
    }
    // A connect that took a second had its SYN retransmitted, so it does not measure the round
    // trip.
    if (took < 1s) round_trip_ = round_trip_ ? (3 * *round_trip_ + took) / 4 : took;
    heard(probe.path);
    return;
  }

  state.request_probe_out = state.neighbour_failed = false;
  if (failure.empty()) {
    const unsigned failures = state.failures_in_a_row;
    succeeded(probe.path);
    state.failures_in_a_row = failures;
  } else {
    count_failure(state, failure);
    mark_suspect(probe.path, runtime_.now() - took);
  }
}

}  // namespace railyard
