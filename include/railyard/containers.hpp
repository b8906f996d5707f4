#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railyard/client.hpp"

namespace railyard {

using AttributeMap = std::map<std::string, std::string>;

struct ContainerOptions {
  std::string oclass;                 ///< "S1" if empty; or "SX", "RP_2", "EC_4P2" and the like.
  bool pack = false;                  ///< Small files share large objects.
  std::optional<std::uint64_t> keep;  ///< Each commit removes the checkpoints beyond so many.
};

struct ContainerInfo {
  std::string location;
  std::string label;  ///< The last name of the location.
  std::string id;
  std::string pool;  ///< Empty if it stands alone.
  std::string oclass;
  bool pack = false;
  std::optional<std::uint64_t> keep;
  std::uint64_t version_count = 0;  ///< Including snapshots.
  std::uint64_t snapshot_count = 0;
  std::string newest;
  std::uint64_t transfer_count = 0;  ///< Unfinished transfers.
  /// The size of its versions' files. Data that several versions share counts once.
  std::uint64_t bytes = 0;
  AttributeMap attributes;
};

/// Give exactly one of `keep` and `name`.
struct PruneOptions {
  std::optional<std::uint64_t> keep;  ///< Removes all but so many of the newest checkpoints.
  std::string name;                   ///< Removes this version, of any kind.
  bool dry_run = false;
};

/// What was removed or, in a dry run, would be.
struct Removal {
  std::vector<Version> versions;
  std::vector<TransferInfo> cancelled;
  std::vector<TransferInfo> unfinished;  ///< Saves that stay, since they may yet be finished.
  std::uint64_t freed_bytes = 0;         ///< Of the versions whose files no other shares.
};

struct DestroyOptions {
  bool dry_run = false;
  bool recursive = false;  ///< Destroys a pool's containers too; otherwise it must have none.
};

struct BrowseOptions {
  std::string name;  ///< If empty, the newest version.
  bool recursive = false;
};

/// A range of a file, and the caller's memory that it is read into.
struct ReadRange {
  std::string path;  ///< In the version.
  std::uint64_t offset = 0;
  std::span<char> buffer;  ///< Its size is the range's length.
};

/// Makes, inspects and destroys containers, and edits their history. Calls behave as Client's do.
/// Those that delete may be killed and made again, and leave other programs' files alone.
class RAILYARD_API Containers {
 public:
  explicit Containers(Client client = Client()) : client_(std::move(client)) {}

  /// Also succeeds if the container exists already with exactly these options.
  ContainerInfo create(std::string_view container, const ContainerOptions& options = {},
                       const Monitor& monitor = {}) const;
  [[nodiscard]] ContainerInfo query(std::string_view container, const Monitor& monitor = {}) const;
  Removal destroy(std::string_view container, const DestroyOptions& options = {},
                  const Monitor& monitor = {}) const;

  /// With no value, removes the attribute.
  void set_attribute(std::string_view container, std::string_view name,
                     const std::optional<std::string>& value, const Monitor& monitor = {}) const;
  [[nodiscard]] AttributeMap attributes(std::string_view container,
                                        const Monitor& monitor = {}) const;

  /// Names the newest version's files. Copies nothing.
  Version snapshot(std::string_view container, std::string_view name,
                   const Monitor& monitor = {}) const;
  /// Makes a version's files the newest, as a new checkpoint. Copies nothing.
  Version rollback(std::string_view container, std::string_view name,
                   const Monitor& monitor = {}) const;
  /// Removes versions, then dead transfers, and then deletes all data that nothing refers to.
  Removal prune(std::string_view container, const PruneOptions& options,
                const Monitor& monitor = {}) const;

  // These two look into a version. Each location is a container with a path appended, or the
  // first is a container and the others are paths in it.

  /// Visits each file, or what is in each folder, in byte order, on the calling thread.
  void list(const std::vector<std::string>& locations, const Client::FileVisitor& visit,
            const BrowseOptions& options = {}, const Monitor& monitor = {}) const;
  /// Hands the files' bytes, checked, to the sink in order, on the calling thread.
  void read(const std::vector<std::string>& locations, const Client::ByteSink& sink,
            const BrowseOptions& options = {}, const Monitor& monitor = {}) const;

  /// Fills the buffers, checked, from one version, with many requests at once. The buffers must not
  /// overlap. After an error they hold nothing of use.
  Summary read_ranges(std::string_view container, const std::vector<ReadRange>& ranges,
                      const BrowseOptions& options = {}, const Monitor& monitor = {}) const;

 private:
  Client client_;
};

}  // namespace railyard
