// The part of Health that finds the faulty components, and writes messages about them.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "net/health.hpp"

namespace railyard {
namespace {

// The paths of a dead rail are detected one by one. Events wait this long for the rest, so that one
// event names the rail.
constexpr Duration max_event_delay = 400ms;
constexpr std::size_t max_components_named = 8;

}  // namespace

bool Health::Component::covers(const Path& path) const {
  return rail.value_or(path.rail) == path.rail && endpoint.value_or(path.endpoint) == path.endpoint;
}

bool Health::is_sick(std::size_t path) const {
  return liveness(path) == Liveness::dead || of_path(path) < full;
}

int Health::health_of(const Component& component) const {
  int best = 0;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (component.covers(path_set_.paths[path])) best = std::max(best, of_path(path));
  }
  return best;
}

std::string Health::name_of(const Component& component) const {
  const std::string rail = component.rail ? path_set_.rails[*component.rail].name : "";
  const std::string endpoint =
      component.endpoint ? path_set_.endpoints[*component.endpoint].name : "";
  if (endpoint.empty()) return "rail " + rail;
  if (rail.empty()) return "endpoint " + endpoint;
  return fmt::format("path from {} to {}", rail, endpoint);
}

// Returns the fewest components that account for all the sick paths, each with a cause. A rail or
// an endpoint is faulty if none of its paths works while the other end of those paths does.
std::map<Health::Component, std::string> Health::diagnose() const {
  std::vector<bool> rail_works(path_set_.rails.size());
  std::vector<bool> endpoint_works(path_set_.endpoints.size());
  std::vector<std::size_t> sick;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (is_sick(path)) {
      sick.push_back(path);
    } else {
      rail_works[path_set_.paths[path].rail] = true;
      endpoint_works[path_set_.paths[path].endpoint] = true;
    }
  }

  std::map<Component, std::string> faulty;
  for (const std::size_t path : sick) {
    const auto& [rail, endpoint, source] = path_set_.paths[path];
    if (!link_up_[rail] || (!rail_works[rail] && endpoint_works[endpoint])) {
      faulty.try_emplace({.rail = rail}, paths_[path].cause);
    } else if (!endpoint_works[endpoint] && (rail_works[rail] || sick.size() == paths_.size())) {
      faulty.try_emplace({.endpoint = endpoint}, paths_[path].cause);
    }
  }
  for (const std::size_t path : sick) {
    const auto& [rail, endpoint, source] = path_set_.paths[path];
    if (!faulty.contains({.rail = rail}) && !faulty.contains({.endpoint = endpoint})) {
      faulty.try_emplace({rail, endpoint}, paths_[path].cause);
    }
  }
  return faulty;
}

std::string Health::diagnosis() const {
  const auto faulty = diagnose();
  std::vector<std::string> lines;
  for (const auto& [component, cause] : faulty) {
    if (lines.size() == max_components_named) {
      lines.push_back(fmt::format("{} more", faulty.size() - max_components_named));
      break;
    }
    lines.push_back(fmt::format("{}: {}", name_of(component), cause));
  }
  return join(lines, ", ");
}

std::vector<Event> Health::take_events() {
  if (!changed_ || sensitivity_ == 0) return {};
  const bool unsettled = std::ranges::count(paths_, Liveness::suspect, &State::liveness) > 0;
  if (unsettled && runtime_.now() - *changed_ < max_event_delay) return {};
  const bool inquiring = std::ranges::any_of(paths_, &State::neighbour_failed);
  if (inquiring && runtime_.now() - *changed_ < Probe::timeout + max_event_delay) return {};
  changed_.reset();

  std::vector<Event> events;
  std::erase_if(reported_, [&](const Component& component) {
    if (health_of(component) != full) return false;
    const std::string name = name_of(component);
    events.push_back({"health", name + " is healthy again", name});
    return true;
  });
  // The paths of a healed rail regain their health one by one. Those that lag behind must not be
  // reported as new faults.
  for (const auto& [component, cause] : diagnose()) {
    if (reported_.contains({.rail = component.rail}) ||
        reported_.contains({.endpoint = component.endpoint}))
      continue;
    if (!has_worsened(component) || !reported_.insert(component).second) continue;
    const std::string name = name_of(component);
    events.push_back(
        {.kind = "health",
         .message = fmt::format("{} is sick (health {}): {}", name, health_of(component), cause),
         .name = name,
         .details = {{"error", cause}}});
  }
  for (State& state : paths_) state.worsened = false;
  return events;
}

bool Health::has_worsened(const Component& component) const {
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (component.covers(path_set_.paths[path]) && paths_[path].worsened) return true;
  }
  return false;
}

}  // namespace railyard
