#pragma once

#include "container/format/record.hpp"

// A container that is destroyed while a target is disabled keeps its log, which alone says what is
// to be deleted on that target. Such a log is a tombstone: it counts as no container. A new
// container continues it, so that no key is used twice and garbage collection frees what the old
// one left.
namespace railyard {

inline constexpr const char* tombstone_property = "vacant";

/// This property holds the highest sequence of the destroyed containers that had this log before.
inline constexpr const char* destroyed_through_property = "destroyed.through";

inline bool is_tombstone(const Record& record) {
  return record.properties.contains(tombstone_property);
}

/// Turns the next record of a tombstone log into the first record of a new container.
inline void recreate(Record& next, Properties properties) {
  next.properties.clear();
  // So that no uncommitted edit of the old container can be committed to the new one.
  next.edits.floor = next.number;
  next.edits.spared.clear();
  next.locks.clear();
  next.properties[destroyed_through_property] = std::to_string(next.last_sequence);
  next.properties.merge(properties);
  next.operations.emplace_back("create");
}

}  // namespace railyard
