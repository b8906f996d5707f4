#pragma once

#include <optional>
#include <vector>

#include "launch/report.hpp"
#include "railyard/client.hpp"

namespace railyard::launch {

struct ScavengedHost {
  HostReport report;
  std::optional<Scavenging> result;  ///< Set if its worker finished, even with a loss.
};

struct ScavengeOutcome {
  Scavenging merged;
  /// Set if no worker finished, or if a host that failed may hold data that the others knew nothing
  /// of. `merged` then does not show that the job's data is safe.
  std::optional<Error> doubt;
};

/// Decides what a scavenge on these hosts, of which there must be at least one, has achieved.
ScavengeOutcome outcome_of(const std::vector<ScavengedHost>& hosts);

}  // namespace railyard::launch
