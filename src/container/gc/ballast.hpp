// Data may be deleted only after a record has condemned it, and a full disk takes no record. So a
// container keeps a few files that it can always delete, in each file system that it uses.
#pragma once

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// Makes the ballast where it is missing and there is room. Never fails.
void keep_ballast(Store& store, const Context& context);

/// Returns false if a file system of the container had none.
bool release_ballast(Store& store);

}  // namespace railyard
