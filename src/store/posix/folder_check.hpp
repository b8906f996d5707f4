#pragma once

#include <string>

#include "io/context.hpp"
#include "railyard/network.hpp"

namespace railyard::posix {

/// Tries what the file system of an existing folder can do, in a scratch folder that it removes
/// whatever happens. The path is absolute.
NetworkCheck check_folder(const std::string& path, const Context& context);

}  // namespace railyard::posix
