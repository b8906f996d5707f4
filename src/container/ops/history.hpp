#pragma once

#include <functional>
#include <string>
#include <vector>

#include "container/container.hpp"

// Changes to a container's list of versions. None of them moves or deletes data.
namespace railyard {

/// Names the newest version's tree.
VersionRecord snapshot(Container& container, const std::string& name);

/// Makes an old version's tree the newest, as a checkpoint named "rollback-" and its sequence.
VersionRecord roll_back(Container& container, const std::string& name);

/// Is given all the versions, oldest first, and leaves those that are to go.
using Choice = std::function<void(std::vector<VersionRecord>&, const Record&)>;

/// A checkpoint that has bytes gives way only to newer ones that have. Spared ones never do.
Choice beyond_newest_checkpoints(std::uint64_t kept);
Choice named(std::string name);

/// For a job that starts afresh: no `keep` rule will count or remove the present checkpoints, as
/// someone may yet rescue them.
void spare_from_keep(Container& container);

/// Removes versions from the list, which condemns their data, and returns them.
std::vector<VersionRecord> retire(Container& container, const Choice& choose);

/// Runs a read of a version. If that meets damage because the version has been removed, or
/// because a target is away, says so.
void read_unless_removed(const Container& container, const VersionRecord& version,
                         const std::function<void()>& read);
[[noreturn]] void fail_removed(const Container& container, const VersionRecord& version);

}  // namespace railyard
