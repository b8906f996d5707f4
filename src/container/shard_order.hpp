#pragma once

#include <string_view>

#include "base/codec.hpp"
#include "container/shard_tree.hpp"

namespace railyard {

/// Throws ErrorKind::damaged unless the child's keys lie from its row's up to the next row's. So no
/// walk meets a shard twice, as it could do without end in a tree of a few shards.
inline void require_in_place(const Shard& child, const Shard& parent, const Row& row,
                             std::string_view location) {
  const bool is_last = &row == &parent.rows.back();
  if (child.rows.front().key != row.key ||
      (!is_last && child.rows.back().key >= std::next(&row)->key)) {
    fail_damaged(location, "its shards overlap");
  }
}

}  // namespace railyard
