#pragma once

#include "container/format/record.hpp"

// A container that is destroyed while a target is away leaves its log, which alone says what is to
// be deleted there. Such a log is vacant: it counts as no container, and a new one continues it, so
// that no key is used twice and any clean-up frees what the old one left.
namespace railyard {

inline constexpr const char* vacant_property = "vacant";

/// The highest sequence of the containers that this log served before.
inline constexpr const char* destroyed_through_property = "destroyed.through";

inline bool is_vacant(const Record& record) { return record.properties.contains(vacant_property); }

/// Turns the next record of a vacant log into the first of a new container.
inline void occupy(Record& next, Properties properties) {
  // Clean-up goes on with the old edits, and none that is still uncommitted may come in.
  std::erase_if(next.properties,
                [](const auto& each) { return !each.first.starts_with("edits."); });
  next.properties["edits.floor"] = std::to_string(next.number);
  next.properties[destroyed_through_property] = std::to_string(next.last_sequence);
  next.properties.merge(properties);
  next.operations.emplace_back("create");
}

}  // namespace railyard
