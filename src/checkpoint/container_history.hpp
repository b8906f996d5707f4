#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "container/container.hpp"

namespace railyard::checkpoint {

/// What a starting job needs to know about its container.
struct ContainerHistory {
  std::uint64_t last_sequence = 0;
  std::string id;  ///< Empty if there is no container.
  /// The container that the cached datasets were written for has been lost.
  bool has_gone = false;
  std::vector<VersionRecord> versions;
  /// The ids of the cached datasets that need no flush.
  std::set<std::string> flushed_or_superseded;
  /// Those of the cached datasets that are foreign to it; see adoption.hpp.
  std::set<std::string> foreign;
  bool had_checkpoints = false;
  /// A dataset or a save has begun after the last version, and has never been committed.
  bool has_unfinished = false;
  /// Set if the container is damaged, or missing without proof of a first run. No checkpoint is
  /// then known to be the newest, and nothing may be flushed.
  std::optional<Error> fatal_error;
  /// Set if a target of the container's pool is unreachable. Finding no checkpoint then does not
  /// prove that there is none.
  std::optional<Error> absent_target;
};

/// Opens the container and returns true, or returns false if there provably has never been one.
/// Otherwise throws as require_first_run() does, or because the file system on which one of the
/// `cached` datasets had its container is not mounted.
bool open_unless_first_run(Container& container, const std::vector<Dataset>& cached = {});

/// The version with the dataset's name, if it came from this dataset.
std::optional<VersionRecord> find_version_of(const Container& container, const Dataset& dataset);

/// Reads the history, and creates any links that a dead job left unmade. Throws if the container
/// cannot be reached. Creates a container only to adopt the datasets of one that has gone. `cached`
/// is oldest first.
ContainerHistory read_history(Container& container, const std::vector<Dataset>& cached);

}  // namespace railyard::checkpoint
