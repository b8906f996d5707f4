// "There is no checkpoint" makes a job start from nothing, so it has to be proved.
#pragma once

#include "container/container.hpp"

namespace railyard {

/// What may lie where a container is yet to be made. A job's prefix often has its input files.
enum class OtherFiles : std::uint8_t { allowed, refused };

/// For a location that has no log. Throws unless it provably never had one: ErrorKind::not_found if
/// the folder above it is missing, and ErrorKind::damaged if it has remains of a container.
void require_first_run(Store& store, OtherFiles other_files);

/// Whether the open container has, or once had, a version of any kind.
bool has_held_versions(const Container& container);

}  // namespace railyard
