#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cluster/rendezvous.hpp"
#include "container/container.hpp"
#include "io/context.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// Lets the caller refuse a restore, by throwing, before the destination changes.
struct RestoreGuard {
  std::function<void(const Plan&, const Sources&)> check_plan = [](const Plan&, const Sources&) {};
  /// Gets the keys of the stale files and folders that are to go.
  std::function<void(const std::vector<std::string>&)> check_removal = [](const auto&) {};
};

/// Copies a version out of an open container. With globs to include, only the entries that match
/// one, all that is in the folders that do, and the folders above them. The options' name,
/// `if_exists` and `sharing` are the caller's affair.
void restore_version(const Container& container, const VersionRecord& version,
                     const RestoreOptions& options, Store& destination, Context& context,
                     const RestoreGuard& guard = {});

struct CrewRestore {
  /// Opens the container and finds the version; nothing if none is needed. Every worker calls it,
  /// so that one which cannot read says so, but one answer holds for all.
  std::function<std::optional<VersionRecord>(Container&)> find;
  RestoreOptions options;
  /// With Sharing::node_local, the Nth node gets what the Nth node saved. Having no destination in
  /// common, the crew meets in the container, where this keeps it apart from others.
  std::string job;
  RestoreGuard guard;
};

/// As one worker of a crew. Returns the version's name, which is empty if there was none.
std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context);

}  // namespace railyard
