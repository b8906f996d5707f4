#include "fs/tree_overlay.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/live_tree.hpp"

namespace railyard::fs {
namespace {

std::string key_of(const std::string& path, bool folder) {
  return folder && !path.empty() ? path + '/' : path;
}

/// The smallest key that sorts after `key` and, for a folder, after everything in it.
std::string key_after(const std::string& key) {
  return key.ends_with('/') ? key.substr(0, key.size() - 1) + '0' : key + '\1';
}

IndexEntry without_extents(const IndexEntry& file) {
  return {file.entry,       file.id,    file.rank,        {}, file.changed_ns, file.is_marked,
          file.accessed_ns, file.names, file.write_tokens};
}

bool can_merge(const Mutation& create, const IndexEntry& present) {
  return create.type == present.entry.type && create.type != FileType::link &&
         create.special == 0 && present.entry.special == 0;
}

}  // namespace

TreeOverlay::TreeOverlay(Store& store, const TreeRef& tree, ShardCache& shards, Aliases aliases)
    : store_(store),
      tree_(tree),
      shards_(shards),
      base_(store, tree, &shards),
      aliases_(std::move(aliases)) {}

FileId TreeOverlay::resolve_alias(FileId id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

std::optional<IndexEntry> TreeOverlay::at(const std::string& key, bool extents) {
  if (const auto own = changed_.find(key); own != changed_.end()) {
    return own->second && !extents ? without_extents(*own->second) : own->second;
  }
  auto file = base_.find(key, extents);
  if (!file && key.empty()) return IndexEntry{{.type = FileType::folder}};
  return with_true_names(std::move(file));
}

// For an entry of the stored tree. A new version may have displaced some of its names.
std::optional<IndexEntry> TreeOverlay::with_true_names(std::optional<IndexEntry> file) {
  if (!file || file->names.empty()) return file;
  std::erase_if(file->names, [&](const std::string& name) {
    const auto other = base_.find(name, false);
    return !other || other->id != file->id || is_folder_key(name);
  });
  if (file->names.size() < 2 || std::ranges::count(file->names, file->entry.path) == 0)
    file->names.clear();
  return file;
}

std::optional<IndexEntry> TreeOverlay::find(const std::string& path, bool extents) {
  auto file = at(path, extents);
  return file ? file : at(path + '/', false);
}

std::optional<IndexEntry> TreeOverlay::first_from(const std::string& key, bool extents) {
  auto old = base_.first_from(key, false);
  while (old && changed_.contains(old->entry.path))
    old = base_.first_from(old->entry.path + '\1', false);
  auto own = changed_.lower_bound(key);
  while (own != changed_.end() && !own->second && (!old || own->first < old->entry.path)) ++own;
  if (own != changed_.end() && (!old || own->first < old->entry.path))
    return at(own->first, extents);
  return old && extents ? at(old->entry.path, true) : with_true_names(std::move(old));
}

std::optional<IndexEntry> TreeOverlay::next_in(const std::string& folder_key,
                                               const std::string& after) {
  auto next = first_from(after == folder_key ? after + '\1' : key_after(after), false);
  return next && next->entry.path.starts_with(folder_key) ? next : std::nullopt;
}

std::optional<IndexEntry> TreeOverlay::find(const std::string& path, FileId id) {
  id = resolve_alias(id);
  const auto holds_it = [&](const std::string& place) {
    const auto file = find(place);
    return file && file->id == id;
  };
  if (holds_it(path)) return find(path, true);
  const auto [sought, first] = paths_by_id_.try_emplace(id);
  std::optional<std::string>& place = sought->second;
  if (first || (place && !holds_it(*place))) {
    place.reset();
    for (const auto& [key, file] : changed_) {
      if (file && file->id == id) place = without_slash(key);
    }
    IndexCursor cursor(store_, tree_);
    while (const auto file = place ? std::nullopt : cursor.next()) {
      if (file->id == id && !changed_.contains(file->entry.path))
        place = without_slash(file->entry.path);
    }
  }
  return place ? find(*place, true) : std::nullopt;
}

IndexEntry& TreeOverlay::edit_in_place(IndexEntry file) {
  const std::string key = file.entry.path;
  return changed_[key].emplace(std::move(file));
}

void TreeOverlay::copy_to_other_names(const IndexEntry& file) {
  for (const std::string& name : file.names) {
    if (name != file.entry.path) changed_[name].emplace(file).entry.path = name;
  }
}

// Stores a file, which must have all its extents, under each of its names.
void TreeOverlay::put_under(std::vector<std::string> names, IndexEntry file, std::int64_t time_ns) {
  std::ranges::sort(names);
  file.entry.path = names.front();
  // `restore --archive` links the files that agree in this.
  file.entry.hard_link = names.size() > 1 ? names.front() : "";
  file.names = names.size() > 1 ? std::move(names) : std::vector<std::string>();
  apply_to_entry(file, {.kind = Mutation::Kind::setattr, .time_ns = time_ns});
  copy_to_other_names(edit_in_place(std::move(file)));
}

void TreeOverlay::drop_name(const std::string& key, std::int64_t time_ns) {
  std::vector<std::string> names = at(key, false).value_or(IndexEntry{}).names;
  std::erase(names, key);
  if (!names.empty()) put_under(std::move(names), at(key, true).value(), time_ns);
  changed_[key].reset();
}

IndexEntry* TreeOverlay::target_entry_of(const Mutation& mutation) {
  const auto own = changed_.find(mutation.path);
  if (own != changed_.end() && own->second && own->second->id == resolve_alias(mutation.id))
    return &*own->second;
  // The root is matched by path, as its id depends on which save made the tree.
  auto file = mutation.path.empty() ? at("", false) : find(mutation.path, mutation.id);
  return file ? &edit_in_place(std::move(*file)) : nullptr;
}

void TreeOverlay::touch_folder_of(const std::string& path, std::int64_t time_ns) {
  IndexEntry& folder = edit_in_place(at(std::string(parent_of(path)), false).value());
  const bool was_marked = folder.is_marked;
  apply_to_entry(folder, {.kind = Mutation::Kind::setattr,
                          .time_ns = time_ns,
                          .attributes = {.modified_ns = time_ns}});
  folder.is_marked = was_marked;
}

// Returns the path to use. Recreates parent folders that another node has removed, and picks
// another name where that node has put a file in a folder's place, or the reverse.
std::string TreeOverlay::prepare_path(const std::string& path, bool folder,
                                      const Mutation& mutation) {
  std::string free_path = path;
  if (const std::string above(parent_of(path)); !at(above, false)) {
    const std::string parent =
        prepare_path(std::string(without_slash(above)), true, mutation) + '/';
    if (!at(parent, false)) {
      edit_in_place({{parent, FileType::folder, 0, {.modified_ns = mutation.time_ns}},
                     {~mutation.id.sequence | FileId::edit_bit,
                      mutation.id.ordinal * 256 + std::ranges::count(parent, '/')}})
          .is_marked = true;
    }
    free_path = parent + std::string(name_in_parent(path));
  }
  return at(key_of(free_path, !folder), false) ? conflict_path_for(free_path, folder, mutation)
                                               : free_path;
}

// The name for an entry that has lost its path to another node's. One session's folders of the same
// name all get the same new name, but each of its files gets its own.
std::string TreeOverlay::conflict_path_for(const std::string& path, bool folder,
                                           const Mutation& mutation) {
  std::string aside =
      fmt::format("{}{}~{:016x}", parent_of(path), name_in_parent(path).substr(0, 200),
                  mutation.id.sequence + (folder ? 0 : mutation.id.ordinal));
  conflicts_.notices.push_back(
      fmt::format("another node has made /{} too, so this one's is /{}", path, aside));
  return aside;
}

void TreeOverlay::merge(const Mutation& mutation, const IndexEntry& present) {
  aliases_[mutation.id] = present.id;
  conflicts_.merged.push_back({mutation.id, present.id});
}

void TreeOverlay::create(const Mutation& mutation) {
  const bool folder = mutation.type == FileType::folder;
  std::string key = key_of(prepare_path(mutation.path, folder, mutation), folder);
  const auto present = at(key, false);
  if (present && present->id == mutation.id) return;
  if (present && can_merge(mutation, *present) && (folder || !mutation.exclusive))
    return merge(mutation, *present);
  // A create that needed a free name must not overwrite another node's file.
  if (present && present->entry.type == FileType::file && !mutation.replaces) {
    key = conflict_path_for(key, false, mutation);
    if (mutation.type == FileType::file) conflicts_.displaced.push_back(mutation.id);
  } else if (present) {
    drop_name(key, mutation.time_ns);
  }
  edit_in_place({.entry = {.path = key,
                           .type = mutation.type,
                           .attributes = mutation.attributes,
                           .link_target = mutation.text,
                           .special = mutation.special,
                           .device = mutation.device},
                 .id = mutation.id,
                 .changed_ns = mutation.time_ns,
                 .is_marked = true,
                 .accessed_ns = mutation.accessed_ns,
                 .write_tokens = mutation.token.holder != 0 ? std::vector{mutation.token}
                                                            : std::vector<WriteToken>()});
  touch_folder_of(key, mutation.time_ns);
}

void TreeOverlay::remove(const Mutation& mutation) {
  const auto file = find(mutation.path);
  if (!file || file->id != resolve_alias(mutation.id)) return;
  const std::string& key = file->entry.path;
  if (file->entry.type == FileType::folder && next_in(key, key)) return;
  drop_name(key, mutation.time_ns);
  touch_folder_of(key, mutation.time_ns);
}

void TreeOverlay::rename(const Mutation& mutation) {
  auto file = find(mutation.path, mutation.id);
  // If this name has been removed, the search by id finds another.
  if (!file || (file->entry.path != mutation.path &&
                std::ranges::count(mutation.own_names, file->entry.path) > 0))
    return note_gone(mutation, "this one could not rename it");
  const std::string from = file->entry.path;
  const bool folder = file->entry.type == FileType::folder;
  // Another node has moved the destination into the folder that is being renamed.
  if (folder && (mutation.text + '/').starts_with(from)) return;
  std::string to = key_of(prepare_path(mutation.text, folder, mutation), folder);
  if (to == from || std::ranges::count(file->names, to) > 0) return;
  if (mutation.exclusive && at(to, false))
    to = key_of(conflict_path_for(std::string(without_slash(to)), folder, mutation), folder);
  if (folder && next_in(to, to)) {
    conflicts_.notices.push_back(
        fmt::format("another node has filled /{}, so /{} keeps its name", mutation.text, from));
    return;
  }

  apply_to_entry(*file, {.kind = Mutation::Kind::setattr, .time_ns = mutation.time_ns});
  drop_name(to, mutation.time_ns);
  const auto moves = [&](const std::string& key) {
    return folder ? key.starts_with(from) : key == from;
  };
  const auto new_key = [&](const std::string& key) {
    return moves(key) ? to + key.substr(from.size()) : key;
  };
  std::map<FileId, IndexEntry> linked;
  while (file && moves(file->entry.path)) {
    const std::string key = file->entry.path;
    changed_[key].reset();
    if (file->names.empty()) {
      file->entry.path = new_key(key);
      edit_in_place(std::move(*file)).is_marked = true;
    } else {
      linked.try_emplace(file->id, *file);
    }
    file = folder ? first_from(key + '\1', true) : std::nullopt;
  }
  for (auto& [id, each] : linked) {
    std::vector<std::string> names;
    std::ranges::transform(each.names, std::back_inserter(names), new_key);
    put_under(std::move(names), std::move(each), mutation.time_ns);
  }
  touch_folder_of(from, mutation.time_ns);
  touch_folder_of(to, mutation.time_ns);
}

void TreeOverlay::link(const Mutation& mutation) {
  auto file = find(mutation.path, mutation.id);
  if (!file) return note_gone(mutation, "this one could not link to it");
  std::string to = prepare_path(mutation.text, false, mutation);
  if (at(to, false)) to = conflict_path_for(to, false, mutation);
  std::vector<std::string> names = file->names;
  if (names.empty()) names.push_back(file->entry.path);
  names.push_back(to);
  put_under(std::move(names), std::move(*file), mutation.time_ns);
  touch_folder_of(to, mutation.time_ns);
}

bool TreeOverlay::is_as_seen(const Mutation& mutation) {
  using Kind = Mutation::Kind;
  const auto has_folder_for = [&](const std::string& path) {
    return at(std::string(parent_of(path)), false).has_value();
  };
  const auto has_id = [&](const IndexEntry& file, FileId id) {
    return file.entry.path.empty() || file.id == resolve_alias(id);
  };
  const auto can_go = [&](const IndexEntry& file) {
    const std::string& key = file.entry.path;
    return file.entry.type == FileType::folder ? !next_in(key, key)
                                               : file.names.size() == mutation.names_seen;
  };
  const auto file = find(mutation.path);
  if (mutation.kind == Kind::create) return !file && has_folder_for(mutation.path);
  if (!file || !has_id(*file, mutation.id)) return false;
  if (mutation.kind == Kind::remove) return can_go(*file);
  if (mutation.kind != Kind::rename && mutation.kind != Kind::link) return true;
  const auto target = find(mutation.text);
  if (!mutation.replaced) return !target && has_folder_for(mutation.text);
  return target && has_id(*target, *mutation.replaced) && can_go(*target);
}

void TreeOverlay::apply(const Mutation& mutation) {
  if (mutation.ticket != 0 && !is_as_seen(mutation)) {
    conflicts_.refused.push_back(mutation.ticket);
    // Another thread may have begun to use the new entry. It goes on with the other node's.
    const auto present =
        mutation.kind == Mutation::Kind::create ? find(mutation.path) : std::nullopt;
    if (present && can_merge(mutation, *present)) merge(mutation, *present);
    return;
  }
  if (mutation.kind == Mutation::Kind::create) return create(mutation);
  if (mutation.kind == Mutation::Kind::remove) return remove(mutation);
  if (mutation.kind == Mutation::Kind::rename) return rename(mutation);
  if (mutation.kind == Mutation::Kind::link) return link(mutation);
  if (IndexEntry* file = target_entry_of(mutation)) {
    apply_to_entry(*file, mutation);
    return copy_to_other_names(*file);
  }
  if (mutation.kind != Mutation::Kind::write && mutation.kind != Mutation::Kind::truncate) return;
  if (IndexEntry* file = bring_back(mutation)) return apply_to_entry(*file, mutation);
  if (mutation.kind == Mutation::Kind::write)
    note_gone(mutation, "this one's writes to it have gone with it");
}

IndexEntry* TreeOverlay::bring_back(const Mutation& mutation) {
  const FileId id = resolve_alias(mutation.id);
  if (!find_displaced || std::ranges::count(conflicts_.gone, id) > 0) return nullptr;
  auto file = find_displaced(mutation.path, id);
  if (!file) return nullptr;
  std::string& path = file->entry.path = prepare_path(mutation.path, false, mutation);
  if (at(path, false)) path = conflict_path_for(path, false, mutation);
  paths_by_id_[id] = path;
  file->names.clear();
  conflicts_.brought_back.push_back(id);
  touch_folder_of(path, mutation.time_ns);
  return &edit_in_place(std::move(*file));
}

void TreeOverlay::note_gone(const Mutation& mutation, std::string_view consequence) {
  const FileId id = resolve_alias(mutation.id);
  if (std::ranges::count(conflicts_.gone, id) > 0) return;
  conflicts_.gone.push_back(id);
  conflicts_.notices.push_back(
      fmt::format("another node has removed or replaced /{}, and {}", mutation.path, consequence));
}

std::uint64_t TreeOverlay::write(TreeWriter& writer, VersionRecord& version,
                                 std::set<std::string> written) {
  for (auto& [key, file] : changed_) {
    if (!file) continue;
    if (std::ranges::count(conflicts_.brought_back, file->id) > 0) add_shares(version, *file);
    std::uint64_t covered = 0;
    for (const Extent& extent : file->extents) covered += extent.length;
    if (file->entry.size - covered >= mib) file->entry.attributes.sparse = true;
  }
  return update_index(store_, version, changed_, writer, &shards_, std::move(written));
}

void apply_or_reset(std::optional<TreeOverlay>& overlay, std::span<const Mutation> mutations) {
  if (!overlay) return;
  try {
    for (const Mutation& mutation : mutations) overlay->apply(mutation);
  } catch (const Error&) {
    overlay.reset();
  }
}

}  // namespace railyard::fs
