// Deletes data that no tree needs. Each function may be killed and run again, beside any other work
// on the container.
#pragma once

#include <vector>

#include "container/container.hpp"

namespace railyard {

/// Whether to keep what the live tree has had since an earlier collection began, for whoever still
/// reads it. That is ten minutes at least for a large object, but may be a moment for a small one.
enum class Grace : std::uint8_t { none, one_period };

inline constexpr Duration collection_interval = std::chrono::minutes(10);

/// Whether edits have left enough garbage, or left it long enough ago, for a collection.
bool is_time_to_collect(const Container& container);

/// Makes a collection due if a writer has died with uploads, of which only its expired pin tells.
void look_for_dead_writers(Container& container);

/// Frees what edits have left, and then calls free_deleted(), whose result it returns.
std::uint64_t collect(Container& container, Grace grace);

/// Frees the data of removed versions and cancelled transfers, but for what other trees need.
/// Returns the size of the versions' data that it has freed.
std::uint64_t free_deleted(Container& container);

/// What free_deleted() would return if the versions in `going` were removed too.
std::uint64_t freed_without(const Container& container, const std::vector<VersionRecord>& going);

/// Frees what workers wrote after their transfer had ended, or left when they died after its
/// commit.
void free_orphans(Container& container);

}  // namespace railyard
