// FUSE operations that look up, create, rename and remove names.

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "mount.hpp"

namespace railyard::fuse {
namespace {

void reply_entry(Mount& mount, fuse_req_t request, const Inodes::Name& name,
                 const std::string& path) {
  auto status = mount.files.status(path);
  // Intercepted writers may be at work under another of its names.
  if (status && status->type == FileType::file && status->links > 1) {
    mount.before_access(mount.inodes.find(status->id));
    status = mount.files.status(path);
  }
  if (!status) {
    mount.inodes.remove(name);
    mount.retries.take(fuse_req_ctx(request)->pid);
    throw PosixError{ENOENT};
  }
  if (const InodePtr known = mount.inodes.find(name)) known->follow_merge();
  const fuse_entry_param entry = to_entry(*mount.inodes.remember(name, *status), *status);
  if (fuse_reply_entry(request, &entry) != 0) mount.inodes.forget(entry.ino, 1);
}

void lookup(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name) {
  const auto [folder, path_lock] = mount.inodes.lock_path(parent, name);
  mount.before_access(mount.inodes.find({*folder, name}));
  // The kernel looks up a name that it has cached only when it must be sure, as for O_EXCL.
  if (mount.inodes.is_cached({*folder, name})) catch_up(mount);
  reply_entry(mount, request, {*folder, name}, path_lock.path());
}

void forget(Mount& mount, fuse_req_t request, fuse_ino_t number, std::uint64_t lookups) {
  mount.inodes.forget(number, lookups);
  fuse_reply_none(request);
}

void readlink(Mount& mount, fuse_req_t request, fuse_ino_t number) {
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  catch_up(mount);  // An open must follow the link's current target.
  const auto status = mount.files.status(path_lock.path());
  if (!status || status->type != FileType::link) throw PosixError{ESTALE};
  fuse_reply_readlink(request, status->link_target.c_str());
}

void mknod(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
           dev_t device) {
  const auto [folder, path_lock] = mount.inodes.lock_path(parent, name);
  const StatusChange status = status_for_new(request, *folder, mode);
  if (S_ISREG(mode)) {
    mount.files.open(path_lock.path(), O_WRONLY | O_CREAT | O_EXCL, status).close();
  } else {
    mount.files.make_special(path_lock.path(), mode & S_IFMT, device, status);
  }
  reply_entry(mount, request, {*folder, name}, path_lock.path());
}

void mkdir(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  const auto [folder, path_lock] = mount.inodes.lock_path(parent, name);
  mount.files.make_folder(path_lock.path(), status_for_new(request, *folder, mode | S_IFDIR));
  reply_entry(mount, request, {*folder, name}, path_lock.path());
}

void symlink(Mount& mount, fuse_req_t request, const char* target, fuse_ino_t parent,
             const char* name) {
  const auto [folder, path_lock] = mount.inodes.lock_path(parent, name);
  mount.files.make_link(path_lock.path(), target, status_for_new(request, *folder, ACCESSPERMS));
  reply_entry(mount, request, {*folder, name}, path_lock.path());
}

void link(Mount& mount, fuse_req_t request, fuse_ino_t number, fuse_ino_t parent,
          const char* name) {
  const InodePtr inode = mount.inodes.at(number);
  const InodePtr folder = mount.inodes.at(parent);
  const auto path_lock = mount.inodes.lock_paths({{*inode}, {*folder, name}});
  mount.before_access(inode);
  inode->follow_merge();
  require_at_path(mount, *inode, path_lock);
  mount.files.make_hard_link(path_lock.path(0), path_lock.path(1));
  reply_entry(mount, request, {*folder, name}, path_lock.path(1));
}

template <void (FileSystem::*erase)(std::string_view) const>
void remove(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name) {
  const InodePtr folder = mount.inodes.at(parent);
  const auto path_lock = mount.inodes.lock_paths_to_move({{*folder, name}});
  mount.before_access(mount.inodes.find({*folder, name}));
  (mount.files.*erase)(path_lock.path());
  mount.inodes.remove({*folder, name});
  fuse_reply_err(request, 0);
}

void rename(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name,
            fuse_ino_t new_parent, const char* new_name, unsigned flags) {
  if ((flags & ~RENAME_NOREPLACE) != 0) throw PosixError{EINVAL};
  const InodePtr folder = mount.inodes.at(parent);
  const InodePtr new_folder = mount.inodes.at(new_parent);
  const Inodes::Name from{*folder, name};
  const Inodes::Name to{*new_folder, new_name};
  const auto path_lock = mount.inodes.lock_paths_to_move({from, to});
  mount.before_access(mount.inodes.find(from));
  mount.before_access(mount.inodes.find(to));
  mount.files.rename(path_lock.path(0), path_lock.path(1), flags == 0);
  mount.inodes.move(from, to);
  fuse_reply_err(request, 0);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = operation<lookup>;
  operations.forget = operation<forget>;
  operations.readlink = operation<readlink>;
  operations.mknod = operation<mknod>;
  operations.mkdir = operation<mkdir>;
  operations.symlink = operation<symlink>;
  operations.link = operation<link>;
  operations.unlink = operation<remove<&FileSystem::remove_file>>;
  operations.rmdir = operation<remove<&FileSystem::remove_folder>>;
  operations.rename = operation<rename>;
}

}  // namespace railyard::fuse
