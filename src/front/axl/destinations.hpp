#pragma once

#include "front/axl/group.hpp"
#include "front/axl/state_file.hpp"

namespace railyard::axl {

/// Collective. Fails on all ranks if two ranks would copy different files to one destination. Equal
/// paths are different destinations only if they are on the local disks of different machines.
void refuse_shared_destinations(const Group& group, const std::vector<FileList>& own);

}  // namespace railyard::axl
