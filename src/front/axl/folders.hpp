#pragma once

#include <vector>

#include "front/axl/group.hpp"
#include "front/axl/state_file.hpp"

namespace railyard::axl {

/// Collective. Creates the missing folders of all ranks' destinations, or fails if there are any
/// and `may_make` is false. Only one rank creates each, because on a parallel file system even a
/// failed mkdir locks the parent folder.
void prepare_folders(const Group& group, const std::vector<FileList>& files_of_ranks,
                     bool may_make);

}  // namespace railyard::axl
