#include "container/format/index_update.hpp"

namespace railyard {

std::uint64_t update_index(Store& store, VersionRecord& version, const EntryChanges& changes,
                           TreeWriter& writer, ShardCache* cache, std::set<std::string> unused) {
  TreeReader tree(store, version.tree, cache);
  IndexReader index(store, version.tree, cache);
  TreeChanges rows;
  PendingVersion& totals = version.transfer;
  for (const auto& [key, file] : changes) {
    std::map<std::string, std::string> fresh;
    if (file) {
      if (file->entry.type == FileType::file) ++totals.files;
      totals.bytes += file->entry.size;
      for (Row& row : rows_of(*file)) fresh[std::move(row.key)] = std::move(row.value);
    }
    if (const auto old = index.find(key, false)) {
      if (old->entry.type == FileType::file) --totals.files;
      totals.bytes -= old->entry.size;
      // Most rows of a large file are unchanged, so write only those that differ.
      tree.scan(key, [&, end = key + '\1'](const Row& row) {
        if (row.key >= end) return false;
        const auto same = fresh.find(row.key);
        if (same != fresh.end() && same->second == row.value) {
          fresh.erase(same);
          return true;
        }
        rows[row.key].reset();
        for (const Extent& extent : extents_in(row, tree.location())) unused.insert(extent.key);
        return true;
      });
    }
    for (auto& [row_key, value] : fresh) rows[row_key] = std::move(value);
  }

  for (const auto& [key, file] : changes) {
    if (!file || unused.empty()) continue;
    for (const Extent& extent : file->extents) unused.erase(extent.key);
  }
  const std::uint64_t replaced_before = writer.replaced_shards();
  version.tree = writer.update(tree, std::move(rows));
  return unused.size() + writer.replaced_shards() - replaced_before;
}

}  // namespace railyard
