#pragma once

#include "front/intercept/identity.hpp"

namespace railyard::intercept {

/// Whether this process may have mmapped the file. If so, its writes must go through the kernel.
bool may_be_mapped(const Identity& file);

}  // namespace railyard::intercept
