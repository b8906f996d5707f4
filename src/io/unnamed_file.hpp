#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace railyard {

/// A new file in TMPDIR that goes when it is closed. `name` is set to what errors should call it.
Descriptor create_unnamed_file(std::string& name);

}  // namespace railyard
