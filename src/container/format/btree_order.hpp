#pragma once

#include <string_view>

#include "base/codec.hpp"
#include "base/path.hpp"
#include "container/format/btree.hpp"

namespace railyard {

/// Throws ErrorKind::damaged, naming `referrer`, unless the shard's key is one of its container's.
inline void require_inside_container(const ShardRef& shard, std::string_view referrer) {
  if (is_folder_key(shard.key) || validate_relative_path(shard.key))
    fail_damaged(referrer, "it refers to a place outside its container");
}

/// Throws ErrorKind::damaged unless the child's keys start at its parent row's key and end before
/// the next row's. Without this check, a walk of a few corrupt shards could visit them without end.
inline void require_in_key_range(const Shard& child, const Shard& parent, const Row& row,
                                 std::string_view location) {
  const bool is_last = &row == &parent.rows.back();
  if (child.rows.front().key != row.key ||
      (!is_last && child.rows.back().key >= std::next(&row)->key)) {
    fail_damaged(location, "its shards overlap");
  }
}

}  // namespace railyard
