#include "net/path_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace railyard {
namespace {

// A part is slow below this share of the best speed. It is low, as one short measurement is rough.
constexpr double slow_share = 0.25;

/// The combined result of the paths of one rail or endpoint.
struct Part {
  bool works = false;
  double best_speed = 0;
  std::size_t path = 0;  ///< Its first path.
};

std::vector<Part> parts_of(const PathSet& path_set, const std::vector<PathCheck>& table,
                           std::size_t Path::* end) {
  std::vector<Part> parts(end == &Path::rail ? path_set.rails.size() : path_set.endpoints.size());
  for (std::size_t path = table.size(); path-- > 0;) {
    const PathCheck& row = table[path];
    Part& part = parts[path_set.paths[path].*end];
    part.works = part.works || row.error.empty();
    part.best_speed =
        std::max({part.best_speed, row.up_bytes_per_second, row.down_bytes_per_second});
    part.path = path;
  }
  return parts;
}

std::string curl_command_for(const PathSet& path_set, std::size_t path) {
  const auto& [rail, endpoint, source] = path_set.paths[path];
  return fmt::format("curl -I{} {}", source ? " --interface " + path_set.rails[rail].name : "",
                     path_set.endpoints[endpoint].peer.url());
}

}  // namespace

std::vector<std::vector<std::size_t>> in_rounds(const PathSet& path_set,
                                                const std::vector<std::size_t>& paths) {
  // The diagonals of the table.
  std::vector<std::vector<std::size_t>> rounds(
      std::max(path_set.rails.size(), path_set.endpoints.size()));
  for (const std::size_t path : paths) {
    const Path& ends = path_set.paths[path];
    rounds[(ends.endpoint + rounds.size() - ends.rail) % rounds.size()].push_back(path);
  }
  std::erase_if(rounds, [](const auto& round) { return round.empty(); });
  return rounds;
}

std::vector<Finding> find_dead_parts(const PathSet& path_set, const std::vector<PathCheck>& table) {
  const std::vector<Part> rails = parts_of(path_set, table, &Path::rail);
  const std::vector<Part> endpoints = parts_of(path_set, table, &Path::endpoint);
  if (std::ranges::none_of(rails, &Part::works)) {
    return {{true, fmt::format("no path works ({}: {})", table[0].endpoint, table[0].error),
             "check --endpoints, and that the store is running: " + curl_command_for(path_set, 0)}};
  }

  std::vector<Finding> findings;
  for (const Part& rail : rails) {
    if (rail.works) continue;
    const PathCheck& row = table[rail.path];
    findings.push_back(
        {.problem = fmt::format("rail {} reaches no endpoint: {}", row.rail, row.error),
         .fix = fmt::format("check its cable and switch port (ip link show {}), or leave it out "
                            "of --rails",
                            row.rail)});
  }
  for (const Part& endpoint : endpoints) {
    if (endpoint.works) continue;
    const PathCheck& row = table[endpoint.path];
    findings.push_back(
        {.problem = fmt::format("endpoint {} works on no rail: {}", row.endpoint, row.error),
         .fix = fmt::format("check that gateway ({}), or leave it out of --endpoints",
                            curl_command_for(path_set, endpoint.path))});
  }

  std::vector<std::size_t> pairs;
  for (std::size_t path = 0; path < table.size(); ++path) {
    const Path& ends = path_set.paths[path];
    if (!table[path].error.empty() && rails[ends.rail].works && endpoints[ends.endpoint].works) {
      pairs.push_back(path);
    }
  }
  if (!pairs.empty()) {
    findings.push_back({.problem = fmt::format(
                            "{} cannot reach {}{}, though both work otherwise",
                            table[pairs[0]].rail, table[pairs[0]].endpoint,
                            pairs.size() > 1 ? fmt::format(" ({} such pairs)", pairs.size()) : ""),
                        .fix = "unless the network is built that way, check VLANs and firewalls: " +
                               curl_command_for(path_set, pairs[0])});
  }
  return findings;
}

std::vector<Finding> find_slow_parts(const PathSet& path_set, const std::vector<PathCheck>& table) {
  std::vector<Finding> findings;
  for (const auto end : {&Path::rail, &Path::endpoint}) {
    const std::vector<Part> parts = parts_of(path_set, table, end);
    const double best = std::ranges::max(parts, {}, &Part::best_speed).best_speed;
    for (const Part& part : parts) {
      if (part.best_speed == 0 || part.best_speed >= slow_share * best) continue;
      const PathCheck& row = table[part.path];
      const bool is_rail = end == &Path::rail;
      findings.push_back(
          {.problem = fmt::format("{} has {}% of the speed of the fastest",
                                  is_rail ? "rail " + row.rail : "endpoint " + row.endpoint,
                                  std::ceil(100 * part.best_speed / best)),
           .fix = is_rail ? fmt::format("check its speed and its errors: ethtool {0}; ip -s link "
                                        "show {0}",
                                        row.rail)
                          : "check that gateway's link and load"});
    }
  }
  return findings;
}

}  // namespace railyard
