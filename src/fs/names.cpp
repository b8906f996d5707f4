// The calls of FsSession that take paths.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/umask.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

constexpr Duration status_keeps_for = 1s;

bool is_folder(const IndexEntry& file) { return file.entry.type == FileType::folder; }

std::string above(const std::string& path) { return std::string(without_slash(parent_of(path))); }

}  // namespace

Attributes attributes_of(const StatusChange& change) {
  return {change.mode ? *change.mode & 07777 : Attributes::unknown,
          change.owner.value_or(Attributes::unknown), change.group.value_or(Attributes::unknown),
          change.modified ? change.modified->time_since_epoch().count() : Attributes::unknown_time};
}

IndexEntry Volume::require(const std::string& path, std::string_view action) {
  if (auto file = draft().find(path)) return std::move(*file);
  std::string folder = above(path);
  while (!draft().find(folder)) folder = above(folder);
  refuse(is_folder(draft().find(folder).value()) ? ENOENT : ENOTDIR, action, path);
}

void Volume::require_room_for(const std::string& path, std::string_view action) {
  require_writable(action, path);
  if (!is_folder(require(above(path), action))) refuse(ENOTDIR, action, path);
}

Edit Volume::creation(const std::string& path, FileType type, const StatusChange& status) {
  require_room_for(path, "create");
  Edit edit{Edit::Kind::create,   path, {id_sequence_, ordinal_++}, now_ns(), type, true,
            attributes_of(status)};
  Attributes& attributes = edit.attributes;
  const Status folder = status_of(require(above(path), "create"));
  const bool inherits = (folder.mode & S_ISGID) != 0;
  if (!status.mode) attributes.mode = (type == FileType::file ? 0644 : 0755) & ~current_umask();
  if (type == FileType::link) attributes.mode = 0777;
  if (type == FileType::folder && inherits) attributes.mode |= S_ISGID;
  if (!status.owner) attributes.owner = ::geteuid();
  if (!status.group || inherits) attributes.group = inherits ? folder.group : ::getegid();
  if (!status.modified) attributes.modified_ns = edit.time_ns;
  return edit;
}

void Volume::catch_up(Node& node) {
  if (node.is_removed || node.generation == generation_) return;
  Lock own(node.mutex);
  const FileId id = node.content.id();
  own.unlock();
  const auto there = draft().find(node.path);
  // If another node has renamed or removed the file, the inode keeps its old content.
  if (there && there->id == draft().true_id(id)) {
    IndexEntry stored = draft().find(node.path, true).value();
    own.lock();
    node.content.rebase(std::move(stored));
  }
  node.generation = generation_.load();
}

NodePtr Volume::node_at(const IndexEntry& file) {
  for (auto [entry, end] = nodes_.equal_range(file.entry.path); entry != end; ++entry) {
    Node& node = *entry->second;
    catch_up(node);
    const std::lock_guard own(node.mutex);
    if (draft().true_id(node.content.id()) == file.id) return entry->second;
  }
  // Another node may have renamed the file, so look it up by id.
  const auto found = nodes_by_id_.find(file.id);
  if (found == nodes_by_id_.end()) return nullptr;
  NodePtr node = found->second;
  move(node, file.entry.path);
  catch_up(*node);
  return node;
}

void Volume::enlist(const NodePtr& node) {
  nodes_.emplace(node->path, node);
  nodes_by_id_[node->first_id] = node;
}

void Volume::unlist(const NodePtr& node) {
  auto [entry, end] = nodes_.equal_range(node->path);
  while (entry != end && entry->second != node) ++entry;
  if (entry == end) return;
  nodes_.erase(entry);
  nodes_by_id_.erase(node->first_id);
}

void Volume::move(const NodePtr& node, std::string path) {
  unlist(node);
  node->path = std::move(path);
  node->generation = 0;
  enlist(node);
}

std::vector<NodePtr> Volume::nodes_below(const std::string& path) {
  std::vector<NodePtr> found;
  for (auto entry = nodes_.lower_bound(path);
       entry != nodes_.end() && entry->first.starts_with(path); ++entry) {
    if (entry->first.size() == path.size() || entry->first[path.size()] == '/')
      found.push_back(entry->second);
  }
  return found;
}

std::optional<IndexEntry> Volume::look_up(const std::string& path, Status* status) {
  const Instant began = context_.runtime.now();
  std::optional<IndexEntry> file;
  for (const Instant since : {began - status_keeps_for, began}) {
    refresh(since);
    on_draft([&] {
      file = draft().find(path);
      if (!file || status == nullptr) return;
      *status = status_of(*file);
      if (const NodePtr node = node_at(*file)) {
        const std::lock_guard own(node->mutex);
        *status = node->content.status();
      }
    });
    if (file) break;
  }
  return file;
}

std::vector<FolderEntry> Volume::list(const std::string& folder, const FolderEntry* after,
                                      std::size_t most) {
  if (after == nullptr) refresh(context_.runtime.now());
  std::vector<FolderEntry> entries;
  on_draft([&] {
    entries.clear();
    const IndexEntry own = require(folder, "list");
    if (!is_folder(own)) refuse(ENOTDIR, "list", folder);
    const std::string& key = own.entry.path;
    std::string last = key;
    if (after != nullptr)
      last.append(after->name).append(after->status.type == FileType::folder ? "/" : "");
    while (const auto file = entries.size() < most ? draft().next_in(key, last) : std::nullopt) {
      last = file->entry.path;
      entries.push_back({std::string(name_in_parent(last)), status_of(*file)});
      if (const NodePtr node = node_at(*file)) {
        const std::lock_guard lock(node->mutex);
        entries.back().status = node->content.status();
      }
    }
  });
  return entries;
}

NodePtr Volume::open(const std::string& path, int flags, const StatusChange& if_new,
                     std::optional<FileId> id_if_new) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if (writes) require_writable("write", path);
  refresh(context_.runtime.now());
  NodePtr node;
  bool created = false;
  on_draft([&] {
    if ((flags & O_CREAT) != 0 && !draft().find(path)) {
      Edit edit = creation(path, FileType::file, if_new);
      edit.exclusive = (flags & O_EXCL) != 0;
      edit.id = id_if_new.value_or(edit.id);
      add(std::move(edit));
      created = true;
    } else if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0 && !created) {
      refuse(EEXIST, "create", path);
    }
    const IndexEntry file = require(path, "open");
    if (file.entry.type != FileType::file) refuse(is_folder(file) ? EISDIR : ELOOP, "open", path);
    node = node_at(file);
    if (!node) {
      node = std::make_shared<Node>(path, draft().find(path, true).value(), staging_);
      node->generation = generation_.load();
      enlist(node);
    }
    ++node->openings;
    if (created) node->last_edit = last_edit();
  });
  try {
    if (writes && !created && (flags & O_TRUNC) != 0) truncate(node, 0);
  } catch (const Error&) {
    release(node);
    throw;
  }
  return node;
}

void Volume::make(const std::string& path, FileType type, std::string_view target,
                  const StatusChange& status) {
  refresh(context_.runtime.now());
  on_draft([&] {
    if (draft().find(path)) refuse(EEXIST, "create", path);
    Edit edit = creation(path, type, status);
    edit.text = target;
    add(std::move(edit));
  });
  finish_change();
}

// A removed file's objects are in no tree any more, so pin them for whoever still has it open.
void Volume::orphan(const IndexEntry& file) {
  const NodePtr node = node_at(file);
  if (!node) return;
  Lock own(node->mutex);
  const std::uint64_t least = node->content.least_epoch(true);
  own.unlock();
  if (node->openings > 0) {
    hold_.extend_to(least);
    orphans_.push_back(node);
  }
  node->is_removed = true;
  unlist(node);
}

void Volume::remove(const std::string& path, bool folder) {
  require_writable("remove", path);
  refresh(context_.runtime.now());
  on_draft([&] {
    const IndexEntry file = require(path, "remove");
    if (is_folder(file) != folder) refuse(folder ? ENOTDIR : EISDIR, "remove", path);
    if (path.empty()) refuse(EBUSY, "remove", path);
    if (folder && draft().next_in(file.entry.path, file.entry.path))
      refuse(ENOTEMPTY, "remove", path);
    orphan(file);
    add({Edit::Kind::remove, path, file.id});
  });
  finish_change();
}

void Volume::rename(const std::string& from, const std::string& to, bool replace) {
  require_writable("rename", from);
  refresh(context_.runtime.now());
  // Queue the writes first, so that a file never replaces another before its content is committed.
  Lock lock(mutex_);
  std::vector<NodePtr> moving = nodes_below(from);
  lock.unlock();
  push(moving);

  on_draft([&] {
    const IndexEntry file = require(from, "rename");
    if (from.empty() || to.empty()) refuse(EBUSY, "rename", from);
    require_room_for(to, "rename to");
    const auto present = draft().find(to);
    if (present && !replace) refuse(EEXIST, "rename to", to);
    if (from == to) return;
    if (to.starts_with(from + '/')) refuse(EINVAL, "rename into itself", from);
    if (present && is_folder(*present) != is_folder(file))
      refuse(is_folder(file) ? ENOTDIR : EISDIR, "rename to", to);
    if (present && is_folder(file) && draft().next_in(to + '/', to + '/'))
      refuse(ENOTEMPTY, "rename to", to);
    if (present) orphan(*present);
    add({.kind = Edit::Kind::rename, .path = from, .id = file.id, .text = to});
    for (const NodePtr& node : nodes_below(from)) move(node, to + node->path.substr(from.size()));
  });
  finish_change();
}

void Volume::restate(const std::string& path, Edit edit) {
  require_writable("change", path);
  if (!look_up(path)) on_draft([&] { require(path, "change"); });
  NodePtr node;
  on_draft([&] {
    const IndexEntry file = require(path, "change");
    if (edit.kind == Edit::Kind::unlabel &&
        std::ranges::count(file.extended_attributes, edit.text, &ExtendedAttribute::name) == 0) {
      refuse(ENODATA, "remove an attribute of", path);
    }
    node = node_at(file);
    edit.path = path;
    edit.id = file.id;
    if (!node) add(edit);
  });
  node ? restate(node, std::move(edit)) : finish_change();
}

void Volume::restate(const NodePtr& node, Edit edit) {
  bool waits_for_close = false;
  edit.time_ns = now_ns();
  on_draft([&] {
    require_writable("change", node->path);
    Lock own(node->mutex);
    edit.path = node->path;
    edit.id = node->content.id();
    const bool is_dirty = node->content.is_dirty();
    own.unlock();
    waits_for_close = node->is_removed || (node->openings > 0 && (is_dirty || has_edits(*node)));
    if (!node->is_removed) add(edit);
    if (waits_for_close) node->last_edit = last_edit();
    own.lock();
    node->content.note(edit);
  });
  if (!waits_for_close) finish_change();
}

}  // namespace railyard::fs
