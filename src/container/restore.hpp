#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/context.hpp"
#include "container/record.hpp"
#include "transfer/muster.hpp"

namespace railyard {

/// Copies a version out of the container in `store`. With globs, only the entries that match one,
/// all that is in the folders that do, and the folders above them.
void restore_version(Store& store, const VersionRecord& version,
                     const std::vector<std::string>& globs, Store& destination, Context& context);

struct CrewRestore {
  /// Opens the container and finds the version; nothing if none is needed. Every worker calls it,
  /// so that one which cannot read says so, but one answer holds for all.
  std::function<std::optional<VersionRecord>()> find;
  std::string name;  ///< The one that was asked for.
  std::vector<std::string> globs;
  /// The Nth node gets what the Nth node saved. With no destination in common, the crew meets in
  /// the container, where `job` keeps it apart from others.
  bool node_local = false;
  std::string job;
};

/// As one worker of a crew. Returns the version's name, which is empty if there was none.
std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context);

}  // namespace railyard
