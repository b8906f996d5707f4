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

constexpr Duration status_cache_timeout = 1s;

bool is_folder(const IndexEntry& file) { return file.entry.type == FileType::folder; }

std::string parent_path_of(const std::string& path) {
  return std::string(without_slash(parent_of(path)));
}

}  // namespace

Attributes attributes_of(const StatusChange& change) {
  return {change.mode ? *change.mode & 07777 : Attributes::unknown,
          change.owner.value_or(Attributes::unknown), change.group.value_or(Attributes::unknown),
          change.modified ? change.modified->time_since_epoch().count() : Attributes::unknown_time};
}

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

Mutation FsSession::mutation_to_create(const std::string& path, FileType type,
                                       const StatusChange& status) {
  require_parent_folder(path, "create");
  Mutation mutation{Mutation::Kind::create, path, {id_sequence_, ordinal_++}, now_ns(), type, true,
                    attributes_of(status)};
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
  if (inode.is_removed || inode.generation == generation_) return;
  Lock own(inode.mutex);
  const FileId id = inode.data.id();
  own.unlock();
  const auto there = overlay().find(inode.path);
  // If another node has renamed or removed the file, the inode keeps its old content.
  if (there && there->id == overlay().resolve_alias(id)) {
    IndexEntry stored = overlay().find(inode.path, true).value();
    own.lock();
    inode.data.rebase(std::move(stored));
  }
  inode.generation = generation_.load();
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

std::optional<IndexEntry> FsSession::look_up(const std::string& path, Status* status) {
  const Instant began = context_.runtime.now();
  std::optional<IndexEntry> file;
  for (const bool is_cached : {true, false}) {
    is_cached ? refresh_cache(began - status_cache_timeout) : refresh(began);
    with_overlay([&] {
      file = overlay().find(path);
      if (!file || status == nullptr) return;
      *status = status_of(*file);
      if (const InodePtr inode = inode_at(*file)) {
        const std::lock_guard own(inode->mutex);
        *status = inode->data.status();
      }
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
      entries.push_back({std::string(name_in_parent(last)), status_of(*file)});
      if (const InodePtr inode = inode_at(*file)) {
        const std::lock_guard lock(inode->mutex);
        entries.back().status = inode->data.status();
      }
    }
  });
  return entries;
}

InodePtr FsSession::open(const std::string& path, int flags, const StatusChange& if_new,
                         std::optional<FileId> id_if_new) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if (writes) require_writable("write", path);
  refresh(context_.runtime.now() -
          ((flags & internal::after_lookup) != 0 ? status_cache_timeout : 0s));
  InodePtr inode;
  bool created = false;
  with_overlay([&] {
    if ((flags & O_CREAT) != 0 && !overlay().find(path)) {
      Mutation mutation = mutation_to_create(path, FileType::file, if_new);
      mutation.exclusive = (flags & O_EXCL) != 0;
      mutation.id = id_if_new.value_or(mutation.id);
      add(std::move(mutation));
      created = true;
    } else if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0 && !created) {
      refuse(EEXIST, "create", path);
    }
    const IndexEntry file = require(path, "open");
    if (file.entry.type != FileType::file) refuse(is_folder(file) ? EISDIR : ELOOP, "open", path);
    inode = inode_at(file);
    if (!inode) {
      inode = std::make_shared<Inode>(path, overlay().find(path, true).value(), staging_);
      inode->generation = generation_.load();
      register_inode(inode);
    }
    ++inode->open_count;
    if (created) inode->last_mutation = last_mutation();
  });
  try {
    if (writes && !created && (flags & O_TRUNC) != 0) truncate(inode, 0);
  } catch (const Error&) {
    release(inode);
    throw;
  }
  return inode;
}

void FsSession::make(const std::string& path, FileType type, std::string_view target,
                     const StatusChange& status) {
  refresh(context_.runtime.now());
  with_overlay([&] {
    if (overlay().find(path)) refuse(EEXIST, "create", path);
    Mutation mutation = mutation_to_create(path, type, status);
    mutation.text = target;
    add(std::move(mutation));
  });
  finish_change();
}

// A removed file's objects are in no tree any more, so pin them for whoever still has it open.
void FsSession::orphan(const IndexEntry& file) {
  const InodePtr inode = inode_at(file);
  if (!inode) return;
  Lock own(inode->mutex);
  const Epochs epochs = inode->data.epochs(true);
  own.unlock();
  if (inode->open_count > 0) {
    if (!epochs.empty()) gc_pin_.extend_to(*epochs.begin());
    orphans_.push_back(inode);
  }
  inode->is_removed = true;
  unregister_inode(inode);
}

void FsSession::remove(const std::string& path, bool folder) {
  require_writable("remove", path);
  refresh(context_.runtime.now());
  with_overlay([&] {
    const IndexEntry file = require(path, "remove");
    if (is_folder(file) != folder) refuse(folder ? ENOTDIR : EISDIR, "remove", path);
    if (path.empty()) refuse(EBUSY, "remove", path);
    if (folder && overlay().next_in(file.entry.path, file.entry.path))
      refuse(ENOTEMPTY, "remove", path);
    orphan(file);
    add({Mutation::Kind::remove, path, file.id});
  });
  finish_change();
}

void FsSession::rename(const std::string& from, const std::string& to, bool replace) {
  require_writable("rename", from);
  refresh(context_.runtime.now());
  // Queue the writes first, so that a file never replaces another before its content is committed.
  Lock lock(mutex_);
  std::vector<InodePtr> moving = inodes_below(from);
  lock.unlock();
  upload_and_queue(moving);

  IndexEntry file;
  with_overlay([&] {
    file = require(from, "rename");
    if (from.empty() || to.empty()) refuse(EBUSY, "rename", from);
    require_parent_folder(to, "rename to");
    const auto present = overlay().find(to);
    if (present && !replace) refuse(EEXIST, "rename to", to);
    if (from == to) return;
    if (to.starts_with(from + '/')) refuse(EINVAL, "rename into itself", from);
    if (present && is_folder(*present) != is_folder(file))
      refuse(is_folder(file) ? ENOTDIR : EISDIR, "rename to", to);
    if (present && is_folder(file) && overlay().next_in(to + '/', to + '/'))
      refuse(ENOTEMPTY, "rename to", to);
    if (present) orphan(*present);
    add({.kind = Mutation::Kind::rename, .path = from, .id = file.id, .text = to});
    for (const InodePtr& inode : inodes_below(from))
      move(inode, to + inode->path.substr(from.size()));
  });
  // Until this is committed, a new version would take a file that is not yet marked as edited.
  if (options_.commits == CommitPolicy::on_request ||
      (options_.commits == CommitPolicy::write_back && file.is_edited()))
    return;
  commit();
  lock.lock();
  if (const auto lost = unreported_.find(file.id);
      lost != unreported_.end() && lost->second == ESTALE) {
    unreported_.erase(lost);
    refuse(ENOENT, "rename", from);
  }
}

void FsSession::setattr(const std::string& path, Mutation mutation) {
  require_writable("change", path);
  if (!look_up(path)) with_overlay([&] { require(path, "change"); });
  InodePtr inode;
  with_overlay([&] {
    const IndexEntry file = require(path, "change");
    if (mutation.kind == Mutation::Kind::removexattr &&
        std::ranges::count(file.entry.extended_attributes, mutation.text,
                           &ExtendedAttribute::name) == 0) {
      refuse(ENODATA, "remove an attribute of", path);
    }
    inode = inode_at(file);
    mutation.path = path;
    mutation.id = file.id;
    if (!inode) add(mutation);
  });
  inode ? setattr(inode, std::move(mutation)) : finish_change();
}

void FsSession::setattr(const InodePtr& inode, Mutation mutation) {
  bool waits_for_close = false;
  mutation.time_ns = now_ns();
  with_overlay([&] {
    require_writable("change", inode->path);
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
  if (!waits_for_close) finish_change();
}

}  // namespace railyard::fs
