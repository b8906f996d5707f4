#pragma once

#include <optional>
#include <string>

#include "cluster/rendezvous.hpp"
#include "container/container.hpp"
#include "data/segment.hpp"
#include "transfer/path_filter.hpp"

namespace railyard {

struct SaveRequest {
  std::string name;
  bool replace = false;
  std::string node;
  std::uint32_t rank = 0;
  std::string object_class;  ///< If empty, the container's.
  bool pack = false;
  bool allow_empty = false;
  OutsideLinks outside_links = OutsideLinks::refuse;
  bool incremental = false;
  Properties attributes;
  /// May refuse the container's location. It runs while the log is read, before anything is
  /// written.
  std::function<void()> check_destination = [] {};
  PathFilter filter;  ///< Chooses among the files of a folder.
  bool archive = false;
};

class MemorySource;
class Planner;

/// What a save reads, and how it finds the files.
struct SaveSource {
  SaveSource(Store& root);           // NOLINT(*-explicit-*)
  SaveSource(MemorySource& memory);  // NOLINT(*-explicit-*)

  using Walk = std::function<void(Planner&, const SaveRequest&, const Context&)>;
  SaveSource(Sources from, Walk walk_them) : sources(std::move(from)), walk(std::move(walk_them)) {}

  Sources sources;
  Walk walk;
  Store* folder = nullptr;  ///< If that is what is saved.
  /// The new version's `kind`, `dataset`, `made_from` and `original`.
  PendingVersion model{.kind = std::string(checkpoint_kind)};
  /// Called just before the commit. It may write more shards in the transfer's data folder.
  std::function<void(VersionRecord&)> complete = [](VersionRecord&) {};
  /// Whether names, sizes and times tell this source from others, so that a later save may resume
  /// or join this one's transfer.
  bool is_resumable = true;
  /// Whether a replica that is there already counts as whole if it has all its objects, unless
  /// damage has been reported. Otherwise it is read back.
  bool trusts_replica = false;
  /// A version in the destination that is known to have this source's files, though it was not
  /// saved from it. It is checked, and mended if need be, in place of a new one.
  std::optional<VersionRecord> equal_version;
};

/// Commits all that is in `source` as a version of the container at the root of `store`.
VersionRecord save_version(const SaveSource& source, Store& store, const SaveRequest& request,
                           Context& context);

/// Like save_version(), as one worker of a crew. With `node_local`, each node has a source of its
/// own, and the version is their union.
VersionRecord save_with_crew(const SaveSource& source, Store& store, const SaveRequest& request,
                             const WorkerSetup& worker, bool node_local, Context& context);

/// The last launch that worked on a transfer, alive or dead. Launches for other transfers may share
/// its rendezvous folder.
std::optional<Rendezvous> crew_of(Store& store, const PendingVersion& transfer);

}  // namespace railyard
