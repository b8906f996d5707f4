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

/// Copies a version out of an open container. With globs to include, it copies only the entries
/// that match one, all that is in matching folders, and the folders above them. The caller handles
/// the options `name`, `if_exists` and `sharing`.
void restore_version(const Container& container, const VersionRecord& version,
                     const RestoreOptions& options, Store& destination, Context& context,
                     const RestoreGuard& guard = {});

struct CrewRestore {
  /// Opens the container and finds the version; nothing if none is needed. Every worker calls it,
  /// so that a worker that cannot read reports it, but one worker's answer holds for all.
  std::function<std::optional<VersionRecord>(Container&)> find;
  RestoreOptions options;
  /// With Sharing::node_local, the Nth node gets what the Nth node saved. The crew then has no
  /// destination in common, so its rendezvous is in the container, and `job` tells it from others.
  std::string job;
  RestoreGuard guard;
};

/// Restores as one worker of a crew. Returns the version's name, or "" if there was no version.
std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context);

}  // namespace railyard
