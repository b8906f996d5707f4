#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// What the container holds, as far as a starting job cares.
struct Past {
  std::uint64_t last_sequence = 0;
  std::vector<VersionRecord> versions;
  std::set<std::string> settled;  ///< The ids of those cached datasets that need no flush.
  bool had_checkpoints = false;
  /// Set if the container may be somewhere else, or is damaged. Then no checkpoint is known to be
  /// the newest, and nothing is to be flushed.
  std::optional<Error> obstacle;
  /// Set if a target of its pool is away, so that finding no checkpoint proves nothing.
  std::optional<Error> absent_target;
};

/// Opens the container. False if there provably has never been one; otherwise it throws as
/// require_first_run() does.
bool open_unless_first_run(Container& container);

/// Throws if the container cannot be reached. It never makes one.
Past read_past(Container& container, const std::vector<Dataset>& cached);

}  // namespace railyard::checkpoint
