#pragma once

#include "container/record.hpp"

namespace railyard {

/// For just before a commit. A purge, or a user who tidies up, may remove what a long save has
/// written. Throws StartOver unless the index, and every copy and cell that it refers to, is there.
void require_stored(Store& store, const VersionRecord& version);

}  // namespace railyard
