#pragma once

#include <cstddef>
#include <vector>

#include "net/path_set.hpp"
#include "railyard/network.hpp"

// The rail-by-endpoint table of a check: in what order to fill it in, and what it then shows.
namespace railyard {

/// Deals the paths into rounds, in none of which two share a rail or an endpoint.
std::vector<std::vector<std::size_t>> in_rounds(const Fabric& fabric,
                                                const std::vector<std::size_t>& paths);

/// The rails, endpoints and single paths that do not answer. `table` has a row for each path.
std::vector<Finding> find_dead_parts(const Fabric& fabric, const std::vector<PathCheck>& table);

/// The rails and endpoints whose best path is far slower than the best of all.
std::vector<Finding> find_slow_parts(const Fabric& fabric, const std::vector<PathCheck>& table);

}  // namespace railyard
