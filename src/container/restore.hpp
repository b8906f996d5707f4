#pragma once

#include <string>
#include <vector>

#include "base/context.hpp"
#include "container/record.hpp"

namespace railyard {

/// Copies a version out of the container in `store`. With globs, only the entries that match one,
/// all that is in the folders that do, and the folders above them.
void restore_version(Store& store, const VersionRecord& version,
                     const std::vector<std::string>& globs, Store& destination, Context& context);

}  // namespace railyard
