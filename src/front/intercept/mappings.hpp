#pragma once

#include "front/intercept/identity.hpp"

namespace railyard::intercept {

/// Whether this process may have mapped the file. If so, the kernel must see all its writes.
bool may_be_mapped(const Identity& file);

}  // namespace railyard::intercept
