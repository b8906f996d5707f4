#pragma once

#include <vector>

#include "front/axl/group.hpp"
#include "front/axl/state_file.hpp"

namespace railyard::axl {

/// Makes the folders that any rank's destinations lack, each once, or refuses if it `may_make`
/// none. On a parallel file system even a mkdir that fails locks the parent folder.
void prepare_folders(const Group& group, const std::vector<Share>& shares, bool may_make);

}  // namespace railyard::axl
