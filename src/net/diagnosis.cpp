// The part of Health that finds the faulty components, and writes messages about them.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "net/health.hpp"

namespace railyard {
namespace {

// The paths of a dead rail are detected one by one. Events wait this long for the rest, so that one
// event names the rail.
constexpr Duration news_may_wait = 400ms;
constexpr std::size_t most_suspects_named = 8;

}  // namespace

bool Health::Suspect::covers(const Path& path) const {
  return rail.value_or(path.rail) == path.rail && endpoint.value_or(path.endpoint) == path.endpoint;
}

bool Health::is_sick(std::size_t path) const {
  return reach(path) == Reach::dead || of_path(path) < full;
}

int Health::health_of(const Suspect& suspect) const {
  int best = 0;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (suspect.covers(fabric_.paths[path])) best = std::max(best, of_path(path));
  }
  return best;
}

std::string Health::name_of(const Suspect& suspect) const {
  const std::string rail = suspect.rail ? fabric_.rails[*suspect.rail].name : "";
  const std::string endpoint = suspect.endpoint ? fabric_.endpoints[*suspect.endpoint].name : "";
  if (endpoint.empty()) return "rail " + rail;
  if (rail.empty()) return "endpoint " + endpoint;
  return fmt::format("path from {} to {}", rail, endpoint);
}

// Returns the fewest components that account for all the sick paths, each with a cause. A rail or
// an endpoint is faulty if none of its paths works while the other end of those paths does.
std::map<Health::Suspect, std::string> Health::blame() const {
  std::vector<bool> rail_works(fabric_.rails.size());
  std::vector<bool> endpoint_works(fabric_.endpoints.size());
  std::vector<std::size_t> sick;
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (is_sick(path)) {
      sick.push_back(path);
    } else {
      rail_works[fabric_.paths[path].rail] = true;
      endpoint_works[fabric_.paths[path].endpoint] = true;
    }
  }

  std::map<Suspect, std::string> blamed;
  for (const std::size_t path : sick) {
    const auto& [rail, endpoint, source] = fabric_.paths[path];
    if (!link_up_[rail] || (!rail_works[rail] && endpoint_works[endpoint])) {
      blamed.try_emplace({.rail = rail}, paths_[path].cause);
    } else if (!endpoint_works[endpoint] && (rail_works[rail] || sick.size() == paths_.size())) {
      blamed.try_emplace({.endpoint = endpoint}, paths_[path].cause);
    }
  }
  for (const std::size_t path : sick) {
    const auto& [rail, endpoint, source] = fabric_.paths[path];
    if (!blamed.contains({.rail = rail}) && !blamed.contains({.endpoint = endpoint})) {
      blamed.try_emplace({rail, endpoint}, paths_[path].cause);
    }
  }
  return blamed;
}

std::string Health::diagnosis() const {
  const auto blamed = blame();
  std::vector<std::string> lines;
  for (const auto& [suspect, cause] : blamed) {
    if (lines.size() == most_suspects_named) {
      lines.push_back(fmt::format("{} more", blamed.size() - most_suspects_named));
      break;
    }
    lines.push_back(fmt::format("{}: {}", name_of(suspect), cause));
  }
  return join(lines, ", ");
}

std::vector<std::string> Health::take_news() {
  if (!changed_ || sensitivity_ == 0) return {};
  const bool unsettled = std::ranges::count(paths_, Reach::doubted, &State::reach) > 0;
  if (unsettled && runtime_.now() - *changed_ < news_may_wait) return {};
  const bool inquiring = std::ranges::any_of(paths_, &State::suspected);
  if (inquiring && runtime_.now() - *changed_ < Probe::timeout + news_may_wait) return {};
  changed_.reset();

  std::vector<std::string> news;
  std::erase_if(reported_, [&](const Suspect& suspect) {
    const bool healed = health_of(suspect) == full;
    if (healed) news.push_back(fmt::format("{} is healthy again", name_of(suspect)));
    return healed;
  });
  // The paths of a healed rail regain their health one by one. Those that lag behind must not be
  // reported as new faults.
  for (const auto& [suspect, cause] : blame()) {
    if (reported_.contains({.rail = suspect.rail}) ||
        reported_.contains({.endpoint = suspect.endpoint}))
      continue;
    if (!has_worsened(suspect) || !reported_.insert(suspect).second) continue;
    news.push_back(
        fmt::format("{} is sick (health {}): {}", name_of(suspect), health_of(suspect), cause));
  }
  for (State& state : paths_) state.worsened = false;
  return news;
}

bool Health::has_worsened(const Suspect& suspect) const {
  for (std::size_t path = 0; path < paths_.size(); ++path) {
    if (suspect.covers(fabric_.paths[path]) && paths_[path].worsened) return true;
  }
  return false;
}

}  // namespace railyard
