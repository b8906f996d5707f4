#pragma once

#include <optional>
#include <string>

#include "checkpoint/cache_space.hpp"
#include "checkpoint/container_handle.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// Collective. For a job that bypasses its cache, which may be too small for a checkpoint: makes
/// one checked copy of a version, for all ranks, in the file system that holds the version. The
/// application may then do with the files what it likes. Returns the copy's shelf, which the leader
/// looks after, or nothing if the version is in S3, or that file system is full or closed to this
/// user.
std::optional<std::string> copy_beside(Peers& peers, const VersionRecord& version, Visit& visit,
                                       CacheSpace& space);

}  // namespace railyard::checkpoint
