#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "container/format/index.hpp"

namespace railyard {

/// Each path's new entry, with all its extents, or nothing to remove it.
using EntryChanges = std::map<std::string, std::optional<IndexEntry>>;

/// Changes entries of the version's tree, and its totals with them. Returns how many objects may
/// have become garbage: replaced shards, and those of old entries, or with a key in `unused`, that
/// no new entry has.
std::uint64_t update_index(Store& store, VersionRecord& version, const EntryChanges& changes,
                           TreeWriter& writer, ShardCache* cache,
                           std::set<std::string> unused = {});

}  // namespace railyard
