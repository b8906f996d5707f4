#pragma once

#include <optional>
#include <vector>

#include "launch/report.hpp"
#include "railyard/client.hpp"
#include "railyard/error.hpp"

// What the reports of many scavengers come to.
namespace railyard::cli {

/// Each dataset once, with the best fate that any worker saw.
Scavenging merge_scavengings(const std::vector<launch::HostReport>& hosts);

/// The error, if the hosts that failed may hold data that the others knew nothing of.
std::optional<Error> reason_for_doubt(const std::vector<launch::HostReport>& hosts,
                                      const Scavenging& merged);

}  // namespace railyard::cli
