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

// Each name of a file repeats the list of all. This is what pathconf says of any FUSE mount.
constexpr std::size_t max_names = 127;
// A folder's link count takes a listing, and the kernel asks for it after every change.
constexpr int max_counted_entries = 256;
constexpr std::size_t max_counted_folders = 4096;

bool is_folder(const IndexEntry& file) { return file.entry.type == FileType::folder; }

std::string parent_path_of(const std::string& path) {
  return std::string(without_slash(parent_of(path)));
}

}  // namespace

IndexEntry FsSession::require(const std::string& path, std::string_view action) {
  if (auto file = overlay().find(path)) return std::move(*file);
  std::string folder = parent_path_of(path);
  while (!overlay().find(folder)) folder = parent_path_of(folder);
  refuse(is_folder(overlay().find(folder).value()) ? ENOENT : ENOTDIR, action, path);
}

void FsSession::require_parent_folder(const std::string& path, std::string_view action) {
  require_writable(action, path);
  if (!is_folder(require(parent_path_of(path), action))) refuse(ENOTDIR, action, path);
}

Mutation FsSession::mutation_to_create(const Entry& entry, const StatusChange& status) {
  const std::string& path = entry.path;
  const FileType type = entry.type;
  require_parent_folder(path, "create");
  Mutation mutation = mutation_for(status);
  mutation.kind = Mutation::Kind::create;
  mutation.path = path;
  mutation.id = {id_sequence_, ordinal_++};
  mutation.time_ns = now_ns();
  mutation.type = type;
  mutation.exclusive = true;
  mutation.text = entry.link_target;
  mutation.special = entry.special;
  mutation.device = entry.device;
  Attributes& attributes = mutation.attributes;
  const Status folder = status_of(require(parent_path_of(path), "create"));
  const bool inherits = (folder.mode & S_ISGID) != 0;
  if (!status.mode) attributes.mode = (type == FileType::file ? 0644 : 0755) & ~current_umask();
  if (type == FileType::link) attributes.mode = 0777;
  if (type == FileType::folder && inherits) attributes.mode |= S_ISGID;
  if (!status.owner) attributes.owner = ::geteuid();
  if (!status.group || inherits) attributes.group = inherits ? folder.group : ::getegid();
  if (!status.modified) attributes.modified_ns = mutation.time_ns;
  return mutation;
}

void FsSession::catch_up(Inode& inode) {
  if (inode.is_removed || inode.has_fixed_view || inode.generation == generation_) return;
  Lock own(inode.mutex);
  const FileId id = inode.data.id();
  own.unlock();
  const auto there = overlay().find(inode.path);
  // If another node has renamed or removed the file, the inode keeps its old content.
  inode.is_missing = !there || there->id != overlay().resolve_alias(id);
  if (!inode.is_missing) {
    IndexEntry stored = overlay().find(inode.path, true).value();
    own.lock();
    inode.data.rebase(std::move(stored));
  }
  inode.generation = generation_.load();
}

// Like catch_up(), but scans the tree for a file that is no longer at its path.
void FsSession::follow_rename(const InodePtr& inode) {
  catch_up(*inode);
  if (!inode->is_missing || inode->is_removed || inode->has_fixed_view) return;
  const auto moved = overlay().find(inode->path, inode->first_id);
  if (!moved) return;
  move(inode, moved->entry.path);
  catch_up(*inode);
}

InodePtr FsSession::inode_at(const IndexEntry& file) {
  for (auto [entry, end] = inodes_.equal_range(file.entry.path); entry != end; ++entry) {
    Inode& inode = *entry->second;
    catch_up(inode);
    const std::lock_guard own(inode.mutex);
    if (overlay().resolve_alias(inode.data.id()) == file.id) return entry->second;
  }
  // Another node may have renamed the file, so look it up by id.
  const auto found = inodes_by_id_.find(file.id);
  if (found == inodes_by_id_.end()) return nullptr;
  InodePtr inode = found->second;
  move(inode, file.entry.path);
  catch_up(*inode);
  return inode;
}

void FsSession::register_inode(const InodePtr& inode) {
  inodes_.emplace(inode->path, inode);
  inodes_by_id_[inode->first_id] = inode;
}

void FsSession::unregister_inode(const InodePtr& inode) {
  auto [entry, end] = inodes_.equal_range(inode->path);
  while (entry != end && entry->second != inode) ++entry;
  if (entry == end) return;
  inodes_.erase(entry);
  inodes_by_id_.erase(inode->first_id);
}

void FsSession::move(const InodePtr& inode, std::string path) {
  unregister_inode(inode);
  inode->path = std::move(path);
  inode->generation = 0;
  register_inode(inode);
}

std::vector<InodePtr> FsSession::inodes_below(const std::string& path) {
  std::vector<InodePtr> found;
  for (auto entry = inodes_.lower_bound(path);
       entry != inodes_.end() && entry->first.starts_with(path); ++entry) {
    if (entry->first.size() == path.size() || entry->first[path.size()] == '/')
      found.push_back(entry->second);
  }
  return found;
}

Status FsSession::status_at(const IndexEntry& file) {
  const InodePtr inode = inode_at(file);
  if (!inode) return status_of(file);
  const std::lock_guard own(inode->mutex);
  return inode->data.status();
}

std::uint32_t FsSession::links_of_folder(const std::string& key) {
  auto known = subfolders_.find(key);
  if (known == subfolders_.end()) {
    std::uint32_t count = 0;
    auto file = overlay().next_in(key, key);
    for (int seen = 0; file && seen < max_counted_entries; ++seen) {
      if (is_folder(*file)) ++count;
      file = overlay().next_in(key, file->entry.path);
    }
    if (subfolders_.size() >= max_counted_folders) subfolders_.clear();
    known = subfolders_.emplace(key, file ? std::nullopt : std::optional(count)).first;
  }
  // By convention, 1 says that the subfolders have not been counted.
  return known->second ? *known->second + 2 : 1;
}

std::optional<IndexEntry> FsSession::look_up(const std::string& path, Status* status) {
  const Instant began = context_.runtime.now();
  std::optional<IndexEntry> file;
  for (const bool is_cached : {true, false}) {
    is_cached ? refresh_cache(began - status_cache_timeout) : refresh(began);
    with_overlay([&] {
      file = overlay().find(path);
      if (!file || status == nullptr) return;
      *status = status_at(*file);
      if (is_folder(*file)) status->links = links_of_folder(file->entry.path);
    });
    if (file) break;
  }
  return file;
}

std::vector<FolderEntry> FsSession::list(const std::string& folder, const FolderEntry* after,
                                         std::size_t max_entries) {
  if (after == nullptr) refresh(context_.runtime.now());
  std::vector<FolderEntry> entries;
  with_overlay([&] {
    entries.clear();
    const IndexEntry own = require(folder, "list");
    if (!is_folder(own)) refuse(ENOTDIR, "list", folder);
    const std::string& key = own.entry.path;
    std::string last = key;
    if (after != nullptr)
      last.append(after->name).append(after->status.type == FileType::folder ? "/" : "");
    while (const auto file =
               entries.size() < max_entries ? overlay().next_in(key, last) : std::nullopt) {
      last = file->entry.path;
      entries.push_back({std::string(name_in_parent(last)), status_at(*file)});
    }
  });
  return entries;
}

InodePtr FsSession::open(const std::string& path, int flags, const StatusChange& if_new,
                         std::optional<FileId> id_if_new) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if (writes) require_writable("write", path);
  const bool creates = (flags & O_CREAT) != 0;
  const bool uses_tokens = (flags & internal::with_write_tokens) != 0;
  InodePtr inode;
  bool created = false;
  bool is_tentative = false;
  const auto step = [&](std::uint64_t ticket) {
    if (creates && !overlay().find(path)) {
      Mutation mutation = mutation_to_create({.path = path}, if_new);
      mutation.exclusive = (flags & O_EXCL) != 0;
      mutation.id = id_if_new.value_or(mutation.id);
      mutation.ticket = ticket;
      if (uses_tokens) mutation.token = whole_file_token();
      add(std::move(mutation));
      created = true;
    } else if (creates && (flags & O_EXCL) != 0 && !created) {
      refuse(EEXIST, "create", path);
    }
    const IndexEntry file = require(path, "open");
    if (file.entry.type != FileType::file) refuse(is_folder(file) ? EISDIR : ELOOP, "open", path);
    if (file.entry.special != 0) refuse(ENXIO, "open", path);
    inode = inode_at(file);
    if (!inode) {
      inode = std::make_shared<Inode>(path, overlay().find(path, true).value(), staging_);
      inode->generation = generation_.load();
      register_inode(inode);
    }
    ++inode->open_count;
    is_tentative = inode->creation > mutations_committed_;
    if (created) inode->last_mutation = last_mutation();
    if (created && ticket != 0) inode->creation = last_mutation();
  };
  const auto undo = [&] {
    created = false;
    if (inode) release(std::exchange(inode, nullptr));
  };
  try {
    change_path({creates && commits_at_once() && !options_.read_only,
                 (flags & internal::after_lookup) != 0 ? status_cache_timeout : 0s, step, undo});
    // Another thread is creating the file, which must exist everywhere when this call returns too.
    if (is_tentative) commit();
    if (uses_tokens) begin_with_tokens(*inode, created);
    if (writes && !created && (flags & O_TRUNC) != 0) truncate(inode, 0);
  } catch (const Error&) {
    undo();
    throw;
  }
  return inode;
}

void FsSession::make(const Entry& entry, const StatusChange& status) {
  change_path({.waits = commits_at_once(), .step = [&](std::uint64_t ticket) {
                 if (overlay().find(entry.path)) refuse(EEXIST, "create", entry.path);
                 Mutation mutation = mutation_to_create(entry, status);
                 mutation.ticket = ticket;
                 add(std::move(mutation));
               }});
}

// Programs take a lock by making a hard link, so the call waits even with write_back.
void FsSession::link(const std::string& from, const std::string& to) {
  require_writable("link to", from);
  queue_writes_below(from);
  const auto step = [&](std::uint64_t ticket) {
    const IndexEntry file = require(from, "link to");
    if (overlay().find(to)) refuse(EEXIST, "create", to);
    require_parent_folder(to, "create");
    if (is_folder(file)) refuse(EPERM, "link to", from);
    if (file.names.size() >= max_names) refuse(EMLINK, "link to", from);
    add({.kind = Mutation::Kind::link, .path = from, .id = file.id, .text = to, .ticket = ticket});
    if (const InodePtr inode = inode_at(file)) inode->generation = 0;
  };
  change_path({.waits = options_.commits != CommitPolicy::on_request, .step = step});
}

// Call before a file loses this name. If that is its last, its objects are in no tree any more, so
// they are pinned for whoever still has it open.
void FsSession::orphan(const IndexEntry& file, std::uint64_t ticket) {
  const InodePtr inode = inode_at(file);
  if (!inode) return;
  if (!file.names.empty())
    return move(inode, file.names.at(file.names.front() == file.entry.path ? 1 : 0));
  Lock own(inode->mutex);
  const Epochs epochs = inode->data.epochs(true);
  own.unlock();
  if (inode->open_count > 0) {
    if (!epochs.empty()) gc_pin_.extend_to(*epochs.begin());
    orphans_.push_back(inode);
  }
  inode->is_removed = true;
  unregister_inode(inode);
  if (ticket != 0) tentative_orphans_[ticket] = inode;
}

// The writes of a removed file are dropped, so whether it is removed must be known first.
void FsSession::settle_removal(const InodePtr& inode) {
  if (!inode->is_removed) return;
  Lock lock(mutex_);
  const bool is_tentative = std::ranges::any_of(
      tentative_orphans_, [&](const auto& each) { return each.second == inode; });
  lock.unlock();
  if (is_tentative) commit();
}

void FsSession::unorphan(const InodePtr& inode) {
  std::erase(orphans_, inode);
  inode->is_removed = false;
  inode->generation = 0;
  register_inode(inode);
  if (inode->open_count > 0) return;
  forget_if_unused(inode);
  commit_pending_ = true;
}

void FsSession::remove(const std::string& path, bool folder) {
  require_writable("remove", path);
  const auto step = [&](std::uint64_t ticket) {
    const IndexEntry file = require(path, "remove");
    if (is_folder(file) != folder) refuse(folder ? ENOTDIR : EISDIR, "remove", path);
    if (path.empty()) refuse(EBUSY, "remove", path);
    if (folder && overlay().next_in(file.entry.path, file.entry.path))
      refuse(ENOTEMPTY, "remove", path);
    orphan(file, ticket);
    add({.kind = Mutation::Kind::remove,
         .path = path,
         .id = file.id,
         .type = file.entry.type,
         .ticket = ticket,
         .names_seen = file.names.size()});
  };
  change_path({.waits = commits_at_once(), .step = step});
}

// A file must never get a name before its content is committed.
void FsSession::queue_writes_below(const std::string& path) {
  std::vector<InodePtr> inodes;
  with_overlay([&] {
    // This gives the inode that path, if it had another of the file's names.
    if (const auto file = overlay().find(path); file && !file->names.empty()) inode_at(*file);
    inodes = inodes_below(path);
  });
  upload_and_queue(inodes);
}

void FsSession::rename(const std::string& from, const std::string& to, bool replace) {
  require_writable("rename", from);
  bool waits = commits_at_once();
  if (options_.commits == CommitPolicy::write_back) {
    // Until this is committed, a new version would take a file that is not yet marked as edited.
    waits = !replace || !look_up(from).value_or(IndexEntry{}).is_edited();
  }
  queue_writes_below(from);

  std::vector<std::pair<InodePtr, std::string>> moved;
  const auto step = [&](std::uint64_t ticket) {
    const IndexEntry file = require(from, "rename");
    if (from.empty() || to.empty()) refuse(EBUSY, "rename", from);
    require_parent_folder(to, "rename to");
    const auto present = overlay().find(to);
    if (present && !replace) refuse(EEXIST, "rename to", to);
    if (from == to || std::ranges::count(file.names, to) > 0) return;
    if (to.starts_with(from + '/')) refuse(EINVAL, "rename into itself", from);
    if (present && is_folder(*present) != is_folder(file))
      refuse(is_folder(file) ? ENOTDIR : EISDIR, "rename to", to);
    if (present && is_folder(file) && overlay().next_in(to + '/', to + '/'))
      refuse(ENOTEMPTY, "rename to", to);
    if (present) orphan(*present, ticket);
    add({.kind = Mutation::Kind::rename,
         .path = from,
         .id = file.id,
         .type = file.entry.type,
         .exclusive = !replace,
         .text = to,
         .ticket = ticket,
         .replaced = present ? std::optional(present->id) : std::nullopt,
         .names_seen = present ? present->names.size() : 0,
         .own_names = file.names});
    for (const InodePtr& inode : inodes_below(from)) {
      moved.emplace_back(inode, inode->path);
      move(inode, to + inode->path.substr(from.size()));
    }
  };
  const auto undo = [&] {
    const std::lock_guard lock(mutex_);
    for (const auto& [inode, path] : std::exchange(moved, {})) {
      if (!inode->is_removed && (inode->open_count > 0 || inode->commit_pending)) move(inode, path);
    }
  };
  change_path({.waits = waits, .step = step, .undo = undo});
}

void FsSession::setattr(const std::string& path, Mutation mutation) {
  require_writable("change", path);
  InodePtr inode;
  const auto step = [&](std::uint64_t ticket) {
    const IndexEntry file = require(path, "change");
    if (mutation.kind == Mutation::Kind::removexattr &&
        std::ranges::count(file.entry.extended_attributes, mutation.text,
                           &ExtendedAttribute::name) == 0) {
      refuse(ENODATA, "remove an attribute of", path);
    }
    inode = inode_at(file);
    mutation.path = path;
    mutation.id = file.id;
    mutation.ticket = inode ? 0 : ticket;
    if (!inode) add(mutation);
  };
  change_path({commits_at_once(), status_cache_timeout, step});
  if (inode) setattr(inode, std::move(mutation));
}

void FsSession::setattr(const InodePtr& inode, Mutation mutation) {
  settle_removal(inode);
  bool waits_for_close = false;
  mutation.time_ns = now_ns();
  with_overlay([&] {
    require_writable("change", inode->path);
    require_unfenced(*inode);
    Lock own(inode->mutex);
    mutation.path = inode->path;
    mutation.id = inode->data.id();
    const bool is_dirty = inode->data.is_dirty();
    own.unlock();
    waits_for_close =
        inode->is_removed || (inode->open_count > 0 && (is_dirty || has_mutations(*inode)));
    if (!inode->is_removed) add(mutation);
    if (waits_for_close) inode->last_mutation = last_mutation();
    own.lock();
    inode->data.apply_attributes(mutation);
  });
  if (waits_for_close || !commits_at_once()) return;
  commit();
  require_unfenced(*inode);
}

}  // namespace railyard::fs
