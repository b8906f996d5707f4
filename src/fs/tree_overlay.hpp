#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "container/format/index_update.hpp"
#include "fs/mutation.hpp"

namespace railyard::fs {

/// The outcome of mutations that conflicted with other nodes' changes.
struct Conflicts {
  /// A new entry, and the existing entry of the same name that it was merged into.
  struct Merge {
    FileId id;
    FileId first;

    static void fields(auto& self, auto& codec) { codec(self.id, self.first); }
  };

  std::vector<Merge> merged;
  std::vector<FileId> gone;  ///< Written to or renamed, but removed by another node.
  /// Created exclusively, but another node's file has the name.
  std::vector<FileId> displaced;
  std::vector<FileId> brought_back;    ///< From TreeOverlay::find_displaced.
  std::vector<std::uint64_t> refused;  ///< By Mutation::ticket.
  std::vector<std::string> notices;

  static void fields(auto& self, auto& codec) {
    codec(self.merged, self.gone, self.displaced, self.brought_back, self.refused);
  }
};

/// A stored tree with mutations applied on top of it, in memory. Paths have no slash at their end.
/// Not thread-safe.
class TreeOverlay {
 public:
  using Aliases = std::map<FileId, FileId>;

  /// If set, finds the file of a write that the tree has lost to a new version. That file comes
  /// back under another name.
  std::function<std::optional<IndexEntry>(const std::string& path, FileId)> find_displaced;

  /// A tree with no rows counts as an empty root folder.
  TreeOverlay(Store& store, const TreeRef& tree, ShardCache& shards, Aliases aliases);

  /// Unless `extents` is set, the result's list of extents may be incomplete.
  std::optional<IndexEntry> find(const std::string& path, bool extents = false);
  /// Finds the entry with this id. Scans the whole tree if the entry is not at `path`.
  std::optional<IndexEntry> find(const std::string& path, FileId id);
  /// The folder's next entry after the key `after`. Pass `folder_key` as `after` for the first.
  std::optional<IndexEntry> next_in(const std::string& folder_key, const std::string& after);

  /// Never fails for a conflict: docs/reference/files.md says what wins.
  void apply(const Mutation& mutation);

  [[nodiscard]] const EntryChanges& changes() const { return changed_; }
  [[nodiscard]] const Conflicts& conflicts() const { return conflicts_; }
  /// The id of the entry that `id` was merged into, or else `id` itself.
  [[nodiscard]] FileId resolve_alias(FileId id) const;

  /// Applies the changes to the version, whose tree this overlay was made on, as update_index()
  /// does.
  std::uint64_t write(TreeWriter& writer, VersionRecord& version, std::set<std::string> written);

 private:
  std::optional<IndexEntry> at(const std::string& key, bool extents);
  std::optional<IndexEntry> first_from(const std::string& key, bool extents);
  std::optional<IndexEntry> with_true_names(std::optional<IndexEntry> file);
  bool is_as_seen(const Mutation& mutation);
  IndexEntry& edit_in_place(IndexEntry file);
  void copy_to_other_names(const IndexEntry& file);
  void put_under(std::vector<std::string> names, IndexEntry file, std::int64_t time_ns);
  void drop_name(const std::string& key, std::int64_t time_ns);
  void merge(const Mutation& mutation, const IndexEntry& present);
  IndexEntry* target_entry_of(const Mutation& mutation);
  IndexEntry* bring_back(const Mutation& mutation);
  void note_gone(const Mutation& mutation, std::string_view consequence);
  void touch_folder_of(const std::string& path, std::int64_t time_ns);
  std::string prepare_path(const std::string& path, bool folder, const Mutation& mutation);
  std::string conflict_path_for(const std::string& path, bool folder, const Mutation& mutation);
  void create(const Mutation& mutation);
  void remove(const Mutation& mutation);
  void rename(const Mutation& mutation);
  void link(const Mutation& mutation);

  Store& store_;
  TreeRef tree_;
  ShardCache& shards_;
  IndexReader base_;
  Aliases aliases_;
  EntryChanges changed_;
  std::map<FileId, std::optional<std::string>> paths_by_id_;
  Conflicts conflicts_;
};

/// Applies mutations that are queued already to `overlay`, if there is one. If that fails, resets
/// it, so that it is rebuilt from the queue when next needed.
void apply_or_reset(std::optional<TreeOverlay>& overlay, std::span<const Mutation> mutations);

}  // namespace railyard::fs
