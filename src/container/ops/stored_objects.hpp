#pragma once

#include "container/container.hpp"
#include "data/segment.hpp"

namespace railyard {

/// Checks that every copy and fragment in the version's index exists, without reading them. Returns
/// the location of one that is missing or has the wrong size. A purge, or a user who tidies up, may
/// remove what a save has written, even before its commit.
std::optional<std::string> find_missing_object(Store& store, const VersionRecord& version);

/// Throws ErrorKind::damaged if some of these extents of the version are lost. It reads one only if
/// an object of it is amiss, or if damage has been found in the container.
void require_readable(const Container& container, const VersionRecord& version,
                      const std::vector<Extent>& extents);

/// Reads the index of an incremental version, and sets `shares`, `mostly_dead` and `shared_bytes`.
void find_shares(Store& store, VersionRecord& version);

}  // namespace railyard
