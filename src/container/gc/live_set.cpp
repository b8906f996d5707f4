#include "container/gc/live_set.hpp"

#include "base/codec.hpp"
#include "base/hash.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"

namespace railyard {

void LiveSet::add(const TreeRef& tree) {
  TreeReader reader(store_, tree);
  const std::string location = reader.location();
  const bool watches_only_edits = totals_.size() == 1 && watches(layout::edits);
  std::unordered_set<std::string> entered;  // A forged tree may name one shard in every row.
  const auto enter = [&](const ShardRef& shard, std::optional<std::uint32_t> /*level*/) {
    // A shard that a save wrote cannot refer to anything of an edit.
    if (watches_only_edits && !shard.key.starts_with(layout::edits)) return false;
    keys_.insert(hash128(shard.key).low);
    return !finished_leaves_.contains(shard.key) && entered.insert(shard.key).second;
  };
  const auto visit = [&](const Row& row) {
    for (const Extent& extent : extents_in(row, location)) {
      if (extent.layout == Layout::coded && extent.data_cells == 0)
        fail_damaged(location, "an extent in it is malformed");
      const auto owner = totals_.find(layout::owner_folder_of(extent.key));
      if (owner == totals_.end() || !keys_.insert(hash128(extent.key).low).second) continue;
      ++owner->second.objects;
      owner->second.bytes += extent.object.size;
      owner->second.stored_bytes += extent.object_stored_bytes();
    }
  };
  reader.walk({enter, visit, [&](const ShardRef& leaf) { finished_leaves_.insert(leaf.key); }});
}

bool LiveSet::has(std::string_view key) const { return keys_.contains(hash128(key).low); }

LiveSet::Totals LiveSet::totals_in(std::string_view folder) const {
  const auto found = totals_.find(folder);
  return found == totals_.end() ? Totals{} : found->second;
}

}  // namespace railyard
