#include "fs/tree_overlay.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace railyard::fs {
namespace {

std::string key_of(const std::string& path, bool folder) {
  return folder && !path.empty() ? path + '/' : path;
}

/// The smallest key that sorts after `key` and, for a folder, after everything in it.
std::string past(const std::string& key) {
  return key.ends_with('/') ? key.substr(0, key.size() - 1) + '0' : key + '\1';
}

IndexEntry without_extents(const IndexEntry& file) {
  return {file.entry, file.id, file.rank, file.extended_attributes, {}, file.changed_ns};
}

}  // namespace

Draft::Draft(Store& store, const ShardRef& tree, ShardCache& shards, Aliases aliases)
    : store_(store),
      tree_(tree),
      shards_(shards),
      base_(store, tree, &shards),
      aliases_(std::move(aliases)) {}

FileId Draft::true_id(FileId id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

std::optional<IndexEntry> Draft::at(const std::string& key, bool extents) {
  if (const auto own = changed_.find(key); own != changed_.end()) {
    return own->second && !extents ? without_extents(*own->second) : own->second;
  }
  auto file = base_.find(key, extents);
  if (!file && key.empty()) return IndexEntry{{.type = FileType::folder}};
  return file;
}

std::optional<IndexEntry> Draft::find(const std::string& path, bool extents) {
  auto file = at(path, extents);
  return file ? file : at(path + '/', false);
}

std::optional<IndexEntry> Draft::first_from(const std::string& key, bool extents) {
  auto old = base_.first_from(key, false);
  while (old && changed_.contains(old->entry.path))
    old = base_.first_from(old->entry.path + '\1', false);
  auto own = changed_.lower_bound(key);
  while (own != changed_.end() && !own->second && (!old || own->first < old->entry.path)) ++own;
  if (own != changed_.end() && (!old || own->first < old->entry.path))
    return at(own->first, extents);
  return old && extents ? at(old->entry.path, true) : old;
}

std::optional<IndexEntry> Draft::next_in(const std::string& folder_key, const std::string& after) {
  auto next = first_from(after == folder_key ? after + '\1' : past(after), false);
  return next && next->entry.path.starts_with(folder_key) ? next : std::nullopt;
}

std::optional<IndexEntry> Draft::find(const std::string& path, FileId id) {
  id = true_id(id);
  const auto holds_it = [&](const std::string& place) {
    const auto file = find(place);
    return file && file->id == id;
  };
  if (holds_it(path)) return find(path, true);
  const auto [sought, first] = sought_.try_emplace(id);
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

IndexEntry& Draft::edit_in_place(IndexEntry file) {
  const std::string key = file.entry.path;
  return changed_[key].emplace(std::move(file));
}

IndexEntry* Draft::subject_of(const Edit& edit) {
  const auto own = changed_.find(edit.path);
  if (own != changed_.end() && own->second && own->second->id == true_id(edit.id))
    return &*own->second;
  // The root is matched by path, as its id depends on which save made the tree.
  auto file = edit.path.empty() ? at("", false) : find(edit.path, edit.id);
  return file ? &edit_in_place(std::move(*file)) : nullptr;
}

void Draft::touch_folder_of(const std::string& path, std::int64_t time_ns) {
  change(edit_in_place(at(std::string(parent_of(path)), false).value()),
         {.kind = Edit::Kind::restate, .time_ns = time_ns, .attributes = {.modified_ns = time_ns}});
}

// Returns the path to use. Recreates parent folders that another node has removed, and picks
// another name where that node has put a file in a folder's place, or the reverse.
std::string Draft::make_way_for(const std::string& path, bool folder, const Edit& edit) {
  std::string free_path = path;
  if (const std::string above(parent_of(path)); !at(above, false)) {
    const std::string parent = make_way_for(std::string(without_slash(above)), true, edit) + '/';
    if (!at(parent, false)) {
      edit_in_place({{parent, FileType::folder, 0, {.modified_ns = edit.time_ns}},
                     {~edit.id.sequence, edit.id.ordinal * 256 + std::ranges::count(parent, '/')}});
    }
    free_path = parent + std::string(name_in_parent(path));
  }
  return at(key_of(free_path, !folder), false) ? step_aside(free_path, folder, edit) : free_path;
}

// The name for an entry that has lost its path to another node's. One session's folders of the same
// name all get the same new name, but each of its files gets its own.
std::string Draft::step_aside(const std::string& path, bool folder, const Edit& edit) {
  std::string aside =
      fmt::format("{}{}~{:016x}", parent_of(path), name_in_parent(path).substr(0, 200),
                  edit.id.sequence + (folder ? 0 : edit.id.ordinal));
  conflicts_.notices.push_back(
      fmt::format("another node has made /{} too, so this one's is /{}", path, aside));
  return aside;
}

void Draft::create(const Edit& edit) {
  const bool folder = edit.type == FileType::folder;
  std::string key = key_of(make_way_for(edit.path, folder, edit), folder);
  const auto present = at(key, false);
  if (present && present->id == edit.id) return;
  if (present && present->entry.type == edit.type && (folder || !edit.exclusive)) {
    aliases_[edit.id] = present->id;
    conflicts_.merged.push_back({edit.id, present->id});
    return;
  }
  // A create that needed a free name must not overwrite another node's file.
  if (present && present->entry.type == FileType::file) {
    key = step_aside(key, false, edit);
    if (edit.type == FileType::file) conflicts_.displaced.push_back(edit.id);
  }
  edit_in_place(
      {{key, edit.type, 0, edit.attributes, edit.text}, edit.id, 0, {}, {}, edit.time_ns});
  touch_folder_of(key, edit.time_ns);
}

void Draft::remove(const Edit& edit) {
  const auto file = find(edit.path);
  if (!file || file->id != true_id(edit.id)) return;
  const std::string& key = file->entry.path;
  if (file->entry.type == FileType::folder && next_in(key, key)) return;
  changed_[key].reset();
  touch_folder_of(key, edit.time_ns);
}

void Draft::rename(const Edit& edit) {
  auto file = find(edit.path, edit.id);
  if (!file) return;
  const std::string from = file->entry.path;
  const bool folder = file->entry.type == FileType::folder;
  // Another node has moved the destination into the folder that is being renamed.
  if (folder && (edit.text + '/').starts_with(from)) return;
  const std::string to = key_of(make_way_for(edit.text, folder, edit), folder);
  if (to == from) return;
  if (folder && next_in(to, to)) {
    conflicts_.notices.push_back(
        fmt::format("another node has filled /{}, so /{} keeps its name", edit.text, from));
    return;
  }

  change(*file, {.kind = Edit::Kind::restate, .time_ns = edit.time_ns});
  while (file && file->entry.path.starts_with(from)) {
    const std::string key = file->entry.path;
    changed_[key].reset();
    file->entry.path = to + key.substr(from.size());
    edit_in_place(std::move(*file));
    file = folder ? first_from(key + '\1', true) : std::nullopt;
  }
  touch_folder_of(from, edit.time_ns);
  touch_folder_of(to, edit.time_ns);
}

void Draft::apply(const Edit& edit) {
  if (edit.kind == Edit::Kind::create) return create(edit);
  if (edit.kind == Edit::Kind::remove) return remove(edit);
  if (edit.kind == Edit::Kind::rename) return rename(edit);
  if (IndexEntry* file = subject_of(edit)) return change(*file, edit);
  const FileId id = true_id(edit.id);
  if (edit.kind == Edit::Kind::write && std::ranges::count(conflicts_.gone, id) == 0) {
    conflicts_.gone.push_back(id);
    conflicts_.notices.push_back(fmt::format(
        "another node has removed or replaced /{}, and this one's writes to it have gone with it",
        edit.path));
  }
}

void Draft::write(TreeWriter& writer, VersionRecord& version) {
  TreeReader tree(store_, tree_, &shards_);
  TreeWriter::Changes rows;
  Reservation& totals = version.transfer;
  for (auto& [key, file] : changed_) {
    std::map<std::string, std::string> fresh;
    if (file) {
      if (file->entry.type == FileType::file) ++totals.files;
      totals.bytes += file->entry.size;
      std::uint64_t covered = 0;
      for (const Extent& extent : file->extents) covered += extent.length;
      file->entry.attributes.sparse =
          file->entry.attributes.sparse || file->entry.size - covered >= mib;
      for (Row& row : rows_of(*file)) fresh[std::move(row.key)] = std::move(row.value);
    }
    if (const auto old = base_.find(key, false)) {
      if (old->entry.type == FileType::file) --totals.files;
      totals.bytes -= old->entry.size;
      // Most rows of a large file are unchanged, so write only those that differ.
      tree.scan(key, [&, end = key + '\1'](const Row& row) {
        if (row.key >= end) return false;
        const auto same = fresh.find(row.key);
        if (same == fresh.end()) rows[row.key].reset();
        if (same != fresh.end() && same->second == row.value) fresh.erase(same);
        return true;
      });
    }
    for (auto& [row_key, value] : fresh) rows[row_key] = std::move(value);
  }
  version.tree = writer.update(tree, rows);
}

}  // namespace railyard::fs
