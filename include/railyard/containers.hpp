#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railyard/client.hpp"

namespace railyard {

struct ContainerOptions {
  std::string oclass;                 ///< "S1" if empty; or "SX", "RP_2", "EC_4P2" and the like.
  bool pack = false;                  ///< Small files share large objects.
  std::optional<std::uint64_t> keep;  ///< Each commit removes the checkpoints beyond so many.
  bool incremental = false;           ///< As if every save gave SaveOptions::incremental.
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
  /// The size of its data: the versions' `own_bytes`, `held_bytes` and `edited_bytes` together.
  std::uint64_t bytes = 0;
  AttributeMap attributes;
  bool incremental = false;
  /// Data of removed versions that a snapshot, an edited file or an incremental version still
  /// needs.
  std::uint64_t held_bytes = 0;
  std::uint64_t edited_bytes = 0;      ///< What edits have written, and is not yet freed.
  std::uint64_t unfinished_bytes = 0;  ///< The full size of the unfinished transfers.
  std::uint64_t stored_bytes = 0;      ///< `bytes`, with copies and parity.
};

struct SnapshotOptions {
  std::string from;      ///< The version to name; if empty, the newest with its edits.
  bool replace = false;  ///< Take the name from a snapshot that has it.
};

struct ReplicateOptions {
  std::string name;      ///< If empty, the newest version.
  bool all = false;      ///< Every version, but those that the destination has had and removed.
  bool replace = false;  ///< Take a name from a different version that has it.
  Sharing sharing = Sharing::alone;  ///< Not node_local.
  /// How the copies are stored, as in SaveOptions.
  std::string oclass;
  bool pack = false;
  bool incremental = false;
};

struct Replication {
  std::vector<std::string> versions;  ///< Copied now or before, oldest first.
  Progress totals;
  double seconds = 0;
};

struct Difference {
  enum class Change : std::uint8_t {
    added,
    removed,
    changed,
    attributes,  ///< Only its mode, owner, group or extended attributes. Times do not count.
    unknown,     ///< The indexes cannot tell: blocks have no hashes, or are cut differently.
  };

  std::string path;
  Change change = Change::added;
  FileType type = FileType::file;
  std::uint64_t bytes = 0;  ///< In the second version, unless it was removed.
};

/// Such as "added".
RAILYARD_API std::string_view name_of(Difference::Change change);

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

/// Makes, inspects and destroys containers, and edits their history. Calls behave as Client's do.
/// Those that delete may be killed and made again, and leave other programs' files alone.
class RAILYARD_API Containers {
 public:
  using DifferenceVisitor = std::function<void(const Difference&)>;

  explicit Containers(Client client = Client()) : client_(std::move(client)) {}

  /// Also succeeds if the container exists already with exactly these options.
  ContainerInfo create(std::string_view container, const ContainerOptions& options = {},
                       const Monitor& monitor = {}) const;
  [[nodiscard]] ContainerInfo query(std::string_view container, const Monitor& monitor = {}) const;
  /// Holds from the next commit on. With no value, the container keeps all checkpoints.
  ContainerInfo set_keep(std::string_view container, std::optional<std::uint64_t> keep,
                         const Monitor& monitor = {}) const;
  Removal destroy(std::string_view container, const DestroyOptions& options = {},
                  const Monitor& monitor = {}) const;

  /// With no value, removes the attribute.
  void set_attribute(std::string_view container, std::string_view name,
                     const std::optional<std::string>& value, const Monitor& monitor = {}) const;
  [[nodiscard]] AttributeMap attributes(std::string_view container,
                                        const Monitor& monitor = {}) const;

  /// Names a version's files. Copies nothing.
  Version snapshot(std::string_view container, std::string_view name,
                   const SnapshotOptions& options, const Monitor& monitor = {}) const;
  template <std::same_as<Monitor> Watcher = Monitor>
  Version snapshot(std::string_view container, std::string_view name,
                   const Watcher& monitor = {}) const {
    return snapshot(container, name, SnapshotOptions(), monitor);
  }

  /// Copies versions to another container, which is made if need be. It checks and resumes as a
  /// save does. The copies keep their names, kinds, attributes and order.
  Replication replicate(std::string_view source, std::string_view destination,
                        const ReplicateOptions& options = {}, const Monitor& monitor = {}) const;

  /// Visits the paths at which two versions differ, in byte order, on the calling thread. It reads
  /// only their indexes. An empty name is the newest version with its edits.
  void diff(std::string_view container, std::string_view from, std::string_view to,
            const DifferenceVisitor& visit, const Monitor& monitor = {}) const;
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
