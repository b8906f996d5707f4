#pragma once

#include <vector>

#include "container/gc/collector.hpp"
#include "container/ops/history.hpp"

namespace railyard {

inline constexpr std::string_view keep_property = "keep";

struct Pruned {
  std::vector<VersionRecord> versions;
  std::vector<PendingVersion> dead_transfers;
  std::uint64_t freed_bytes = 0;  ///< The size of those versions whose data no other shares.
};

/// Removes the versions that `filter` selects and the dead transfers, and then all data that
/// nothing needs. It may be killed and run again, beside any other work on the container.
Pruned prune(Container& container, const VersionFilter& filter, bool dry_run);

/// Throws ErrorKind::damaged if `filter` would remove a checkpoint that has all its objects, while
/// every newer checkpoint lacks some.
void require_whole_survivor(const Container& container, const VersionFilter& filter);

/// Frees a little room without writing anything, for the record that must come before a deletion.
void make_room_for_records(Container& container);

/// Call after a commit. Frees the version that it replaced, removes the checkpoints beyond the
/// container's `keep` limit, if it has one, and collects what edits have left, if it is time to.
/// `check_survivor` calls require_whole_survivor() first, which is needed unless the newest
/// checkpoint's data has just been saved or checked.
void enforce_keep(Container& container, bool check_survivor = false);

}  // namespace railyard
