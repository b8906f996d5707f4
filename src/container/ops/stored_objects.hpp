#pragma once

#include "container/format/record.hpp"

namespace railyard {

/// A purge, or a user who tidies up, may remove what a save has written, even before its commit.
/// Reads the index, and looks for every copy and cell that it refers to, but reads none of those.
/// Returns the location of one that is missing or has another size.
std::optional<std::string> find_missing_object(Store& store, const VersionRecord& version);

}  // namespace railyard
