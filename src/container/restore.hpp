#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/context.hpp"
#include "container/container.hpp"
#include "transfer/muster.hpp"

namespace railyard {

/// Copies a version out of an open container. With globs to include, only the entries that match
/// one, all that is in the folders that do, and the folders above them. The options' name,
/// `if_exists` and `sharing` are the caller's affair.
void restore_version(const Container& container, const VersionRecord& version,
                     const RestoreOptions& options, Store& destination, Context& context);

struct CrewRestore {
  /// Opens the container and finds the version; nothing if none is needed. Every worker calls it,
  /// so that one which cannot read says so, but one answer holds for all.
  std::function<std::optional<VersionRecord>(Container&)> find;
  RestoreOptions options;
  /// With Sharing::node_local, the Nth node gets what the Nth node saved. Having no destination in
  /// common, the crew meets in the container, where this keeps it apart from others.
  std::string job;
};

/// As one worker of a crew. Returns the version's name, which is empty if there was none.
std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context);

}  // namespace railyard
