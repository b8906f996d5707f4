#pragma once

#include "front/axl/group.hpp"
#include "front/axl/state_file.hpp"

namespace railyard::axl {

/// Collective. Fails on all ranks if two would copy different files to one. Equal paths are
/// different destinations only on the own disks of different machines.
void refuse_shared_destinations(const Group& group, const std::vector<Share>& own);

}  // namespace railyard::axl
