#pragma once

#include "container/container.hpp"

namespace railyard {

/// Deletes the records beyond kept_records(), and the catalogue's shards that only old records
/// need. It writes nothing, and so works on a full disk.
void trim_log(Container& container);

}  // namespace railyard
