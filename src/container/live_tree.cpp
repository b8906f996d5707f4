#include "container/live_tree.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/codec.hpp"
#include "base/path.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index_update.hpp"
#include "container/format/layout.hpp"
#include "container/gc/edits.hpp"
#include "store/access.hpp"
#include "store/archive_spec.hpp"

namespace railyard {
namespace {

std::set<std::string> edited_paths(const Container& container, const TreeRef& tree) {
  TreeReader reader(container.store(), tree, &container.shards());
  const std::string location = reader.location();
  std::set<std::string> paths;
  // A shard that a save wrote has no edited entry.
  reader.walk({[](const ShardRef& shard, auto) { return epoch_of(shard.key).has_value(); },
               [&](const Row& row) {
                 if (row.key.find('\0') == std::string::npos &&
                     decode<IndexEntry>(row.value, location).is_edited())
                   paths.insert(row.key);
               }});
  return paths;
}

/// Divides the edited entries of one tree into those that another takes, and those it displaces.
class Carry {
 public:
  Carry(const Container& container, const TreeRef& from, const TreeRef& to, bool edits_win)
      : from_(container.store(), from, &container.shards()),
        to_(container.store(), to, &container.shards()),
        edits_win_(edits_win) {
    for (const std::string& path : edited_paths(container, from)) add(from_.find(path).value());
    keep_links_alike();
  }

  EntryChanges kept;
  EntryChanges displaced;

 private:
  void add(IndexEntry edited) {
    const std::string path = edited.entry.path;
    const bool is_folder = edited.entry.type == FileType::folder;
    const auto present = to_.find(path);
    if (present && encode(*present) == encode(edited)) return;
    // A folder has no content of its own to lose. Its attributes go back only with a rollback.
    if (present && is_folder && present->is_edited() && !edits_win_) return;
    const bool is_kept = present ? is_folder || edits_win_ : !has_other_type_at(path);
    if (is_kept && !is_folder) keep_private(edited.entry);
    EntryChanges& changes = is_kept ? kept : displaced;
    changes[path] = std::move(edited);
    for (std::string folder = path; !folder.empty();) {
      folder = std::string(parent_of(folder));
      if (changes.contains(folder) || (is_kept && to_.find(folder, false))) break;
      if (auto above = from_.find(folder, false)) changes[folder] = std::move(above);
    }
  }

  // If a private folder above the file is open in the new tree, the file itself becomes private.
  void keep_private(Entry& file) {
    Attributes before = file.attributes;
    Attributes after = file.attributes;
    for (std::string path = file.path; !path.empty();) {
      path = std::string(parent_of(path));
      const auto old = from_.find(path, false);
      const auto now = kept.contains(path) ? kept.at(path) : to_.find(path, false);
      if (!old) continue;
      const Entry& above = now ? now->entry : old->entry;
      // The file's ACL may name somebody whom only the old folder kept out.
      if (above.attributes.mode != old->entry.attributes.mode ||
          above.attributes.group != old->entry.attributes.group ||
          above.extended_attributes != old->entry.extended_attributes)
        std::erase_if(file.extended_attributes, is_access_acl);
      before = access_through(before, old->entry.attributes);
      after = access_through(after, above.attributes);
    }
    file.attributes.mode &= ~(after.mode & ~before.mode);
  }

  // The names of a file share one entry, so each loses what keep_private() has taken from any.
  void keep_links_alike() {
    for (auto& [path, file] : kept) {
      Entry& own = file.value().entry;
      for (const std::string& name : file.value().names) {
        const auto other = kept.find(name);
        if (other == kept.end() || other->second.value().id != file.value().id) continue;
        const Entry& linked = other->second.value().entry;
        own.attributes.mode &= linked.attributes.mode;
        if (linked.extended_attributes.size() < own.extended_attributes.size())
          own.extended_attributes = linked.extended_attributes;
      }
    }
  }

  // Whether the new tree has a folder where `path` needs a file, or the reverse.
  bool has_other_type_at(std::string_view path) {
    if (!is_folder_key(path) && to_.find(std::string(path) + '/', false)) return true;
    for (; !path.empty(); path = parent_of(path)) {
      if (is_folder_key(path) && to_.find(std::string(without_slash(path)), false)) return true;
    }
    return false;
  }

  IndexReader from_;
  IndexReader to_;
  bool edits_win_;
};

// A file that was renamed or written after `tree` was made is in both trees. The edited entry may
// be open, so it keeps the id, and its writes never land on the older content.
void renumber_duplicates(const Container& container, const TreeRef& tree, Carry& carry) {
  EntryChanges& kept = carry.kept;
  std::set<FileId> ids;
  for (const auto& [path, file] : kept) ids.insert(file.value().id);
  for (const auto& [path, file] : carry.displaced) {
    if (file.value().entry.type == FileType::file) ids.insert(file.value().id);
  }
  if (ids.empty()) return;
  FileId fresh{container.context().runtime.random() | FileId::edit_bit};
  std::map<FileId, FileId> new_ids;  // The names of one file still share an id.
  scan_index(container.store(), tree, [&](IndexEntry file) {
    if (!ids.contains(file.id) || kept.contains(file.entry.path)) return;
    ++fresh.ordinal;
    file.id = new_ids.try_emplace(file.id, fresh).first->second;
    const std::string path = file.entry.path;
    kept[path] = std::move(file);
  });
}

void add_entries(const Container& container, Record& next, VersionRecord& version,
                 const EntryChanges& entries) {
  for (const auto& [path, file] : entries) add_shares(version, file.value());
  TreeWriter shards = edit_shard_writer(container, next);
  add_garbage(next, update_index(container.store(), version, entries, shards, &container.shards()));
  shards.flush();
}

void set_aside(VersionRecord edited, std::string_view what, Record& next, Catalogue& catalogue,
               const Context& context) {
  PendingVersion& transfer = edited.transfer;
  do {
    transfer.sequence = ++next.last_sequence;
    transfer.name = fmt::format("edit-{}", transfer.sequence);
  } while (catalogue.by_name(transfer.name));
  transfer.begun_ns = context.runtime.wall_time_ns();
  catalogue.add(edited);
  next.operations.push_back("set aside " + transfer.name);
  context.notify(fmt::format("{} kept as the version '{}'; railyard prune --name removes it", what,
                             transfer.name));
}

}  // namespace

void set_newest(const Container& container, Record& next, Catalogue& catalogue,
                std::optional<VersionRecord> version, Succession succession) {
  const std::optional<VersionRecord> old = std::exchange(next.newest, std::move(version));
  if (!old || old->edits == Edits::none) return;
  const Context& context = container.context();
  const TreeRef tree = next.newest.value_or(VersionRecord{}).tree;
  Carry carry(container, old->tree, tree, succession == Succession::fallback);
  if (!old->tree.root.key.empty()) add_garbage(next, 1);

  if (old->edits == Edits::partly_marked && is_edited_head(*old)) {
    set_aside(*old, "the tree that an earlier release had edited is", next, catalogue, context);
  } else if (!carry.displaced.empty()) {
    VersionRecord aside = to_be_edited(std::nullopt, context.runtime);
    add_entries(container, next, aside, carry.displaced);
    set_aside(aside, "edited files that the newest version replaces are", next, catalogue, context);
  }

  if (succession != Succession::save) renumber_duplicates(container, tree, carry);
  if (carry.kept.empty()) return;
  VersionRecord live = to_be_edited(next.newest, context.runtime);
  add_entries(container, next, live, carry.kept);
  next.newest = std::move(live);
}

void add_shares(VersionRecord& version, const IndexEntry& file) {
  for (const Extent& extent : file.extents) {
    const std::string_view folder = layout::owner_folder_of(extent.key);
    const auto place = std::ranges::lower_bound(version.shares, folder);
    if (folder != layout::edits && (place == version.shares.end() || *place != folder))
      version.shares.emplace(place, folder);
  }
}

std::optional<IndexEntry> find_displaced(const Container& container, const std::string& path,
                                         FileId id) {
  const std::vector<VersionRecord> versions = container.versions();
  for (const VersionRecord& version : versions | std::views::reverse) {
    if (version.transfer.kind != edit_kind) continue;
    auto file = IndexReader(container.store(), version.tree, &container.shards()).find(path);
    if (file && file->id == id) return file;
  }
  return std::nullopt;
}

VersionRecord to_be_edited(const std::optional<VersionRecord>& newest, Runtime& runtime) {
  VersionRecord version = newest.value_or(VersionRecord{{.folder = "edits/"}});
  PendingVersion& transfer = version.transfer;
  if (!is_edited_head(version)) transfer.name += edited_suffix;
  // An edited tree keeps its version's sequence, so that a save which began later replaces it. A
  // snapshot's sequence says nothing about the age of its tree, and is dropped.
  if (transfer.kind == snapshot_kind) transfer.sequence = 0;
  transfer.kind = edit_kind;
  transfer.origin = transfer.id = runtime.random_id();
  transfer.nodes = 0;
  transfer.dataset = {};
  transfer.made_from.clear();
  transfer.original.reset();
  version.node_trees = {};
  version.committed_ns = runtime.wall_time_ns();
  version.edits = std::max(version.edits, Edits::marked);
  return version;
}

}  // namespace railyard
