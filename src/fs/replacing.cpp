// The calls of FsSession for a file that is written with no name, and then takes a path in one
// step. Until then it is an orphan, like an open file that has been removed, so no commit has it.

#include <fcntl.h>

#include <cerrno>

#include "fs/fs_session.hpp"

namespace railyard::fs {

std::optional<IndexEntry> FsSession::require_replaceable(const std::string& path, bool exclusive) {
  auto present = overlay().find(path);
  if (present && exclusive) refuse(EEXIST, "create", path);
  if (present && present->entry.type != FileType::file)
    refuse(present->entry.type == FileType::folder ? EISDIR : ELOOP, "replace", path);
  for (auto folder = parent_of(path); !present && !folder.empty(); folder = parent_of(folder)) {
    const auto above = overlay().find(std::string(without_slash(folder)));
    if (above && above->entry.type != FileType::folder) refuse(ENOTDIR, "create", path);
  }
  return present;
}

void FsSession::add_folders_above(const std::string& path) {
  const std::string folder(without_slash(parent_of(path)));
  if (overlay().find(folder)) return;
  add_folders_above(folder);
  add(mutation_to_create({.path = folder, .type = FileType::folder}, {}));
}

InodePtr FsSession::open_unnamed(const std::string& path, int flags, const StatusChange& status) {
  require_writable("write", path);
  const bool exclusive = (flags & O_EXCL) != 0;
  InodePtr inode;
  const auto step = [&](std::uint64_t /*ticket*/) {
    require_replaceable(path, exclusive);
    const IndexEntry file{.entry = {.path = path, .attributes = {.modified_ns = now_ns()}},
                          .id = {id_sequence_, ordinal_++},
                          .is_marked = true};
    inode = std::make_shared<Inode>(path, file, staging_);
    inode->unnamed = {status, exclusive};
    inode->is_removed = true;
    inode->open_count = 1;
    orphans_.push_back(inode);
  };
  change_path({.max_age = exclusive ? 0s : status_cache_timeout, .step = step});
  return inode;
}

void FsSession::give_name(const InodePtr& inode) {
  const std::string& path = inode->path;
  upload({inode});
  with_overlay([&] {
    require_unfenced(*inode);
    if (!inode->unnamed) refuse(EBADF, "replace", path);
    auto [status, exclusive] = *inode->unnamed;
    const auto present = require_replaceable(path, exclusive);
    if (present) {
      const Status old = status_of(*present);
      status.mode = old.mode & status.mode.value_or(old.mode);
      status.owner = old.owner;
      status.group = old.group;
    }
    add_folders_above(path);
    Mutation create = mutation_to_create({.path = path}, status);
    create.id = inode->first_id;
    create.replaces = !exclusive;
    if (present) {
      create.replaced = present->id;
      create.names_seen = present->names.size();
      orphan(*present, 0);
    }

    // Nothing below can fail, so the file is queued whole.
    Lock own(inode->mutex);
    std::vector<Mutation> mutations = inode->data.take_mutations();
    inode->epoch.reset();
    own.unlock();
    for (Mutation& mutation : mutations) mutation.path = path;
    mutations.insert(mutations.begin(), create);
    mutations_.insert(mutations_.end(), mutations.begin(), mutations.end());
    apply_or_reset(overlay_, mutations);
    inode->unnamed.reset();
    start_flusher();
  });
  if (!commits_at_once()) return;
  commit();
  const std::lock_guard lock(mutex_);
  if (const auto conflict = unreported_.extract(inode->first_id))
    refuse(conflict.mapped(), "create", path);
}

}  // namespace railyard::fs
