// "There is no checkpoint" makes a job start from nothing, so it has to be proved.
#pragma once

#include "container/container.hpp"

namespace railyard {

/// What may lie where a container is yet to be made. A job's prefix often has its input files.
enum class OtherFiles : std::uint8_t { allowed, refused };

/// This property is set once a log has been recovered from lost records, which may have had
/// versions.
inline constexpr const char* recovered_property = "recovered";

/// Throws ErrorKind::not_found if the location may only look absent: the folder above it is
/// missing, it is a link to nothing, or /etc/fstab has a file system above it that is not mounted.
void require_parent(Store& store);

/// Throws unless a location that has no log provably never had one: ErrorKind::damaged if it has
/// remains of a container, and as require_parent() and require_all_targets() do. A folder in it
/// with the name `own_folder` is the caller's, and is ignored.
void require_first_run(Store& store, OtherFiles other_files, std::string_view own_folder = {});

/// Throws ErrorKind::unavailable if a target of the store's pool is disabled. What seems absent or
/// damaged may be intact on that target.
void require_all_targets(Store& store);

/// Whether the open container has, or once had, a version: of any kind, or one that `counts`.
bool has_held_versions(const Container& container,
                       const std::function<bool(const PendingVersion&)>& counts = {});

/// Whether the tree has nothing of any save, and no user has named it.
inline bool is_only_edits(const VersionRecord& version) {
  return version.transfer.kind == edit_kind && version.base.empty();
}

}  // namespace railyard
