#pragma once

#include <functional>
#include <string>
#include <vector>

#include "container/container.hpp"

// Changes to a container's list of versions. None of them moves or deletes data.
namespace railyard {

/// Adds a snapshot: a version with this name that shares the tree of the version `from`, or the
/// live tree if that is empty. With `replace`, it takes the name from another snapshot.
VersionRecord snapshot(Container& container, const std::string& name, const std::string& from = {},
                       bool replace = false);

/// Makes an old version's tree the newest, as a checkpoint named "rollback-" and its sequence.
VersionRecord roll_back(Container& container, const std::string& name);

/// Selects versions to delete. It is given all of them, oldest first, and erases those to be kept.
using VersionFilter = std::function<void(std::vector<VersionRecord>&, const Record&)>;

/// Selects all but the newest `kept` checkpoints. Only non-empty checkpoints count against a
/// non-empty one. Those that spare_from_keep() has spared are never selected.
VersionFilter beyond_newest_checkpoints(std::uint64_t kept);
VersionFilter named(std::string name);

/// For a job that starts afresh: no `keep` rule will count or remove the present checkpoints, as
/// someone may yet rescue them.
void spare_from_keep(Container& container);

/// Marks the selected versions deleted, so that their data may be freed, and returns them.
std::vector<VersionRecord> mark_deleted(Container& container, const VersionFilter& filter);

/// Calls `read`, which reads the version. ErrorKind::damaged from it becomes ErrorKind::not_found
/// if the version has been removed, and ErrorKind::unavailable if one of its targets is disabled.
/// Real damage is reported to the container.
void read_unless_removed(const Container& container, const VersionRecord& version,
                         const std::function<void()>& read);
class VersionRemoved : public Error {
 public:
  using Error::Error;
};

/// Throws VersionRemoved, of the kind ErrorKind::not_found.
[[noreturn]] void fail_removed(const Container& container, const VersionRecord& version);

}  // namespace railyard
