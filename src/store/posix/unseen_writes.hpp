#pragma once

#include "base/descriptor.hpp"

namespace railyard::posix {

/// Reader::may_change_unseen(), for a file that is open for reading.
bool may_change_unseen(const Descriptor& file);

}  // namespace railyard::posix
