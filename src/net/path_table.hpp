#pragma once

#include <cstddef>
#include <vector>

#include "net/path_set.hpp"
#include "railyard/network.hpp"

// The rail-by-endpoint table of `net check`: the order in which to measure the paths, and the
// findings that follow from the results.
namespace railyard {

/// Groups the paths into rounds, so that no two paths in a round share a rail or an endpoint.
std::vector<std::vector<std::size_t>> in_rounds(const PathSet& path_set,
                                                const std::vector<std::size_t>& paths);

/// The rails, endpoints and single paths that do not answer. `table` has a row for each path.
std::vector<Finding> find_dead_parts(const PathSet& path_set, const std::vector<PathCheck>& table);

/// The rails and endpoints whose best path is far slower than the best of all.
std::vector<Finding> find_slow_parts(const PathSet& path_set, const std::vector<PathCheck>& table);

}  // namespace railyard
