#pragma once

#include <map>
#include <optional>
#include <string>

#include "container/format/index.hpp"

namespace railyard {

/// Each path's new entry, with all its extents, or nothing to remove it.
using EntryChanges = std::map<std::string, std::optional<IndexEntry>>;

/// The stored size of some objects, by key.
using ObjectSizes = std::map<std::string, std::uint64_t>;

/// Changes entries of the version's tree, and its totals with them. Returns what may have become
/// garbage: replaced shards, and the objects of old entries and of `unused` that no new entry has.
Garbage update_index(Store& store, VersionRecord& version, const EntryChanges& changes,
                     TreeWriter& writer, ShardCache* cache, ObjectSizes unused = {});

}  // namespace railyard
