#include "net/health.hpp"

#include <algorithm>

namespace railyard {
namespace {

constexpr Duration least_patience = 100ms;
constexpr Duration least_time_to_answer = 300ms;
constexpr Duration first_time_to_answer = 1s;
// A full queue drops packets, so one lost probe proves nothing.
constexpr int probes_before_verdict = 3;
constexpr Duration dead_probe_interval = 500ms;
constexpr Duration shortest_rest = 100ms;
constexpr Duration longest_rest = 2s;
constexpr Duration suspicion_interval = 5s;
constexpr std::size_t most_probes_a_tick = 64;

}  // namespace

Health::Health(const Fabric& fabric, int sensitivity, const Runtime& runtime)
    : fabric_(fabric),
      sensitivity_(sensitivity),
      runtime_(runtime),
      paths_(fabric.paths.size()),
      link_up_(fabric.rails.size(), true) {
  // With a single path, the first request serves as the probe.
  if (paths_.size() == 1) paths_.front().reach = Reach::alive;
}

Reach Health::reach(std::size_t path) const {
  return link_up_[fabric_.paths[path].rail] ? paths_[path].reach : Reach::dead;
}

int Health::of_path(std::size_t path) const {
  return link_up_[fabric_.paths[path].rail] ? paths_[path].health : 0;
}

Duration Health::patience() const { return least_patience + 2 * round_trip_.value_or(0s); }

Duration Health::time_to_answer() const {
  return round_trip_ ? std::max(least_time_to_answer, 4 * *round_trip_) : first_time_to_answer;
}

void Health::heard(std::size_t path) {
  State& state = paths_[path];
  state.heard = runtime_.now();
  if (state.reach == Reach::dead) {
    state.revived = state.next_probe = state.heard;
    changed_ = changed_.value_or(state.heard);
  }
  state.reach = Reach::alive;
  state.first_unanswered_probe.reset();
}

void Health::doubt(std::size_t path, Instant since) {
  State& state = paths_[path];
  if (paths_.size() == 1 || state.reach != Reach::alive || state.heard > since) return;
  state.reach = Reach::doubted;
  state.next_probe = runtime_.now();
}

bool Health::are_neighbours(std::size_t path, std::size_t other) const {
  return fabric_.paths[path].rail == fabric_.paths[other].rail ||
         fabric_.paths[path].endpoint == fabric_.paths[other].endpoint;
}

void Health::doubt_neighbours(std::size_t path, Instant since) {
  for (std::size_t other = 0; other < paths_.size(); ++other) {
    if (are_neighbours(path, other)) doubt(other, since);
  }
}

void Health::suspect_neighbours(std::size_t path) {
  if (fabric_.rails.size() == 1 || fabric_.endpoints.size() == 1) return;  // No end to rule out.
  const Instant now = runtime_.now();
  for (std::size_t other = 0; other < paths_.size(); ++other) {
    State& state = paths_[other];
    if (!are_neighbours(path, other) || is_sick(other) || now < state.next_suspicion) continue;
    state.suspected = true;
    state.next_suspicion = now + suspicion_interval;
  }
}

void Health::lower(State& state, std::string cause) {
  state.health = std::max(state.health - sensitivity_, 0);
  state.cause = std::move(cause);
  state.worsened = true;
  state.suspected = false;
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
  if (is_sick(path)) suspect_neighbours(path);
}

void Health::count_failure(State& state, std::string cause) {
  lower(state, std::move(cause));
  // Back off exponentially, so that a gateway which answers probes but fails real requests is
  // avoided for longer each time.
  const unsigned doublings = std::min(state.failures_in_a_row++, 8U);
  if (state.reach == Reach::alive) {
    state.next_probe = runtime_.now() + std::min(shortest_rest * (1 << doublings), longest_rest);
  }
}

void Health::unreachable(std::size_t path, std::string cause) {
  State& state = paths_[path];
  if (state.reach == Reach::dead) {
    state.cause = std::move(cause);
    return;
  }
  lower(state, std::move(cause));
  state.reach = Reach::dead;
  state.next_probe = runtime_.now() + shortest_rest;
  doubt_neighbours(path, state.first_unanswered_probe.value_or(runtime_.now()));
  state.first_unanswered_probe.reset();
}

void Health::set_link(std::size_t rail, bool up) {
  if (link_up_[rail] == up) return;
  link_up_[rail] = up;
  changed_ = changed_.value_or(runtime_.now());
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (fabric_.paths[path].rail != rail) continue;
    if (!up) lower(paths_[path], "its link is down");
    paths_[path].reach = Reach::dead;
    paths_[path].next_probe = runtime_.now();
  }
}

std::vector<Probe> Health::tick() {
  const Instant now = runtime_.now();
  std::vector<Probe> probes;
  // Suspect paths go first: requests are waiting for them.
  for (const bool urgent : {true, false}) {
    for (std::size_t path = 0; path < paths_.size() && probes.size() < most_probes_a_tick; ++path) {
      if (!link_up_[fabric_.paths[path].rail]) continue;
      if ((paths_[path].reach == Reach::doubted) != urgent) continue;
      if (const auto probe = attend(path, now)) probes.push_back(*probe);
    }
  }
  return probes;
}

std::optional<Probe> Health::attend(std::size_t path, Instant now) {
  State& state = paths_[path];
  if (state.reach == Reach::doubted && state.first_unanswered_probe &&
      now - *state.first_unanswered_probe >= time_to_answer()) {
    unreachable(path, "no answer");
  }
  if (now < state.next_probe) return std::nullopt;

  switch (state.reach) {
    case Reach::doubted:
      if (state.first_unanswered_probe) doubt_neighbours(path, *state.first_unanswered_probe);
      state.first_unanswered_probe = state.first_unanswered_probe.value_or(now);
      state.next_probe = now + time_to_answer() / probes_before_verdict;
      return Probe{path, Probe::Kind::connect};
    case Reach::dead:
      if (state.first_unanswered_probe) state.health = std::max(state.health - sensitivity_, 0);
      state.first_unanswered_probe = now;
      state.next_probe = now + dead_probe_interval;
      return Probe{path, Probe::Kind::connect};
    case Reach::alive:
      if ((state.health == full && !state.suspected) || state.request_probe_out)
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

  state.request_probe_out = state.suspected = false;
  if (failure.empty()) {
    const unsigned failures = state.failures_in_a_row;
    succeeded(probe.path);
    state.failures_in_a_row = failures;
  } else {
    count_failure(state, failure);
    doubt(probe.path, runtime_.now() - took);
  }
}

}  // namespace railyard
