// Data may be deleted only after a record has marked it deleted, and a full disk has no room for
// that record. So a container keeps ballast in each file system that it uses: a few files that it
// can always delete.
#pragma once

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// Makes the ballast where it is missing and there is room. Never fails.
void keep_ballast(Store& store, const Context& context);

/// Deletes the ballast. Returns false if a file system of the container had none.
bool release_ballast(Store& store);

}  // namespace railyard
