#pragma once

#include <vector>

#include "container/ops/history.hpp"

namespace railyard {

inline constexpr std::string_view keep_property = "keep";

struct Pruned {
  std::vector<VersionRecord> versions;
  std::vector<Reservation> dead_transfers;
  std::uint64_t freed_bytes = 0;  ///< The sizes of the versions whose data nothing shares.
};

/// Removes the chosen versions and the dead transfers, and then all that nothing needs. It may be
/// killed and run again, beside any other work on the container.
Pruned prune(Container& container, const Choice& choose, bool dry_run);

/// Throws ErrorKind::damaged if the choice would remove a version that has all its objects, and
/// leave no checkpoint that has.
void require_whole_survivor(const Container& container, const Choice& choose);

/// Frees a little room without writing anything, for the record that must come before a deletion.
void make_room_for_records(Container& container);

/// Deletes the data of retired versions that no other version shares, and returns their size.
std::uint64_t free_retired(Container& container);

/// What free_retired() would return once these versions were retired too.
std::uint64_t freed_without(const Container& container, const std::vector<VersionRecord>& going);

/// After a commit: frees the version that it replaced, removes the checkpoints beyond the
/// container's own limit, if it has one, and now and then the catalogue's old shards.
/// Only a version that was not just saved, as a rollback's, needs `check_survivor`.
void enforce_keep(Container& container, bool check_survivor = false);

/// Tells a clean-up that the transfer is being worked on.
void show_life(const Container& container, const Reservation& transfer);

}  // namespace railyard
