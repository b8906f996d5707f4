#pragma once

#include <optional>
#include <string>

#include "checkpoint/cache_space.hpp"
#include "checkpoint/container_handle.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// Collective. Makes one verified copy of a version for all ranks, in the file system that holds
/// the version. This is for a job that bypasses its cache, which may be too small for a checkpoint.
/// The application may modify the copied files. Returns the copy's folder, which the leader's
/// CacheSpace owns. Returns nothing if the version is in S3, or if the file system is full or
/// denies this user.
std::optional<std::string> copy_beside(Collectives& peers, const VersionRecord& version,
                                       ContainerHandle& handle, CacheSpace& space);

}  // namespace railyard::checkpoint
