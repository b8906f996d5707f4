#pragma once

#include <optional>
#include <vector>

#include "launch/report.hpp"
#include "railyard/client.hpp"
#include "railyard/error.hpp"

// Combines the reports of many scavenge workers into one result.
namespace railyard::cli {

/// Lists each dataset once, with the best fate that any worker reported, and adds up the totals.
Scavenging merge_scavengings(const std::vector<launch::HostReport>& hosts);

/// Returns an error if no worker finished, or if a host that failed may hold data that the other
/// hosts knew nothing of.
std::optional<Error> error_if_inconclusive(const std::vector<launch::HostReport>& hosts,
                                           const Scavenging& merged);

}  // namespace railyard::cli
