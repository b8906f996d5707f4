// FUSE operations on file status and extended attributes.

#include <fcntl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <tuple>

#include "base/fuse_marks.hpp"
#include "base/path.hpp"
#include "base/units.hpp"
#include "mount.hpp"
#include "unmount_channel.hpp"

namespace railyard::fuse {
namespace {

void reply_status(fuse_req_t request, Inode& inode, const Status& status, bool has_name) {
  inode.set_reported_status(status);
  struct stat result = to_stat(status);
  // An open file counts no links once another node has renamed it.
  if (has_name && result.st_nlink == 0) result.st_nlink = 1;
  fuse_reply_attr(request, &result, inode.status_timeout_seconds());
}

// Lets a reader follow a file that another node is appending to. A failure is only logged.
void catch_up_for_readers(const Mount& mount, const Inode& inode) {
  try {
    if (inode.file() && !inode.has_writer()) std::ignore = mount.files.status("/");
  } catch (const Error&) {
    std::ignore = mount.report_failure();
  }
}

void getattr(Mount& mount, fuse_req_t request, fuse_ino_t number, fuse_file_info* /*info*/) {
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  mount.before_access(inode);
  catch_up_for_readers(mount, *inode);
  // Only writes past the end change the size.
  if (const auto file = inode->file_with_tokens()) {
    for (std::uint64_t end = UINT64_MAX; file->status().bytes < end;) {
      end = file->status().bytes;
      internal::before_read(*file, {end, UINT64_MAX}, nullptr);
    }
    if (internal::sharing_of(*file) == internal::WriteSharing::contended)
      mount.show_growth(*inode, *file);
  }
  Status status = inode->reported_status();
  if (!path_lock.has_path()) status.links = 0;
  try {
    status = status_of(mount, *inode, path_lock);
  } catch (const PosixError&) {
    // For a file, reply with the old status: its name is cached for a second at most, and ESTALE
    // would use up an open's only retry.
    if (path_lock.has_path() && inode->type() == FileType::folder) throw;
  }
  reply_status(request, *inode, status, path_lock.has_path());
}

// Clamps to the range of Timestamp, as the kernel's own file systems clamp to theirs.
Timestamp to_timestamp(const timespec& time) {
  constexpr auto limit = std::chrono::floor<std::chrono::seconds>(Timestamp::duration::max()) - 1s;
  return Timestamp(std::clamp(std::chrono::seconds(time.tv_sec), -limit, limit) +
                   std::chrono::nanoseconds(time.tv_nsec));
}

std::optional<StatusChange> change_of(const struct stat& wanted, int fields) {
  const Timestamp now = std::chrono::system_clock::now();
  StatusChange change;
  if ((fields & FUSE_SET_ATTR_MODE) != 0) change.mode = wanted.st_mode & ALLPERMS;
  if ((fields & FUSE_SET_ATTR_UID) != 0) change.owner = wanted.st_uid;
  if ((fields & FUSE_SET_ATTR_GID) != 0) change.group = wanted.st_gid;
  if ((fields & FUSE_SET_ATTR_MTIME_NOW) != 0) {
    // Truncating sets the time anyway.
    if ((fields & FUSE_SET_ATTR_SIZE) == 0) change.modified = now;
  } else if ((fields & FUSE_SET_ATTR_MTIME) != 0) {
    change.modified = to_timestamp(wanted.st_mtim);
  }
  if ((fields & FUSE_SET_ATTR_ATIME_NOW) != 0) {
    change.accessed = now;
  } else if ((fields & FUSE_SET_ATTR_ATIME) != 0) {
    change.accessed = to_timestamp(wanted.st_atim);
  }
  if (change.mode || change.owner || change.group || change.modified || change.accessed)
    return change;
  return std::nullopt;
}

void setattr(Mount& mount, fuse_req_t request, fuse_ino_t number, struct stat* wanted, int fields,
             fuse_file_info* info) {
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  mount.before_access(inode);

  const auto file =
      info != nullptr && inode->type() == FileType::file ? handle_of(info).file : inode->file();
  if (!file) require_at_path(mount, *inode, path_lock);

  if ((fields & FUSE_SET_ATTR_SIZE) != 0) {
    const File target = file ? *file : mount.files.open(path_lock.path(), O_WRONLY);
    if (inode->reported_status().links > 1 && !inode->is(target.status())) throw PosixError{ESTALE};
    const auto size = static_cast<std::uint64_t>(wanted->st_size);
    if (info == nullptr) mount.await_other_writers(target);
    const auto permit = info != nullptr ? handle_of(info).before_resize(size) : nullptr;
    target.truncate(size);
    inode->mark_pages_stale();
    mount.interception.invalidate_maps(*inode);
    if (info == nullptr) target.flush();  // No close follows truncate(2).
  }
  if (const auto change = change_of(*wanted, fields)) {
    file ? file->change_status(*change) : mount.files.change_status(path_lock.path(), *change);
  }
  reply_status(request, *inode, status_of(mount, *inode, path_lock), path_lock.has_path());
}

void statfs(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/) {
  constexpr std::uint64_t block_bytes = 4 * kib;
  // A store does not report free space, and programs refuse to write where there is none.
  constexpr std::uint64_t plenty = std::uint64_t{1} << 50;
  const QuotaSpace space = mount.files.space().value_or(QuotaSpace{plenty, plenty});
  struct statvfs room{};
  room.f_bsize = room.f_frsize = block_bytes;
  room.f_blocks = space.quota_bytes / block_bytes;
  room.f_bfree = room.f_bavail = space.free_bytes / block_bytes;
  room.f_files = room.f_ffree = plenty / block_bytes;
  room.f_namemax = max_name_bytes;
  fuse_reply_statfs(request, &room);
}

// Only "user." attributes are stored. The kernel asks for security.capability before every write,
// so other namespaces must be answered at no cost.
bool is_stored_xattr(std::string_view name) { return name.starts_with("user."); }

void reply_value(fuse_req_t request, std::string_view value, std::size_t room) {
  if (room == 0) {
    fuse_reply_xattr(request, value.size());
  } else if (value.size() > room) {
    fuse_reply_err(request, ERANGE);
  } else {
    fuse_reply_buf(request, value.data(), value.size());
  }
}

std::map<std::string, std::string> attributes_of(Mount& mount, fuse_ino_t number) {
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  if (!path_lock.has_path()) return {};
  return mount.files.attributes(path_lock.path());
}

void getxattr(Mount& mount, fuse_req_t request, fuse_ino_t number, const char* name,
              std::size_t room) {
  if (number == FUSE_ROOT_ID && name == commit_attribute) {
    const std::string outcome = outcome_of([&] { mount.commit(); });
    return reply_value(request, mount.unmount_channel.address() + '\n' + outcome, room);
  }
  if (mount.options.commits == CommitPolicy::write_back &&
      std::string_view(name) == write_back_attribute)
    return reply_value(request, mount.container, room);
  if (std::string_view(name) == place_attribute && mount.options.version.empty() &&
      is_from_owner(request)) {
    const std::string path = mount.inodes.lock_path(number).path_lock.path();
    return reply_value(request, mount.container + '\0' + path + '\0' + mount.store_variables, room);
  }
  if (!is_stored_xattr(name)) throw PosixError{ENODATA};
  const auto attributes = attributes_of(mount, number);
  const auto found = attributes.find(name);
  if (found == attributes.end()) throw PosixError{ENODATA};
  reply_value(request, found->second, room);
}

void listxattr(Mount& mount, fuse_req_t request, fuse_ino_t number, std::size_t room) {
  std::string names;
  for (const auto& [name, value] : attributes_of(mount, number)) {
    if (is_stored_xattr(name)) names.append(name).push_back('\0');
  }
  reply_value(request, names, room);
}

void change_attribute(Mount& mount, fuse_req_t request, fuse_ino_t number, const char* name,
                      std::optional<std::string_view> value, int flags) {
  if (!is_stored_xattr(name)) throw PosixError{EOPNOTSUPP};
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  mount.before_access(inode);
  if (inode->type() != FileType::folder && inode->reported_status().links > 1)
    require_at_path(mount, *inode, path_lock);
  const bool exists = mount.files.attributes(path_lock.path()).contains(name);
  if (exists && (flags & XATTR_CREATE) != 0) throw PosixError{EEXIST};
  if (!exists && (flags & XATTR_REPLACE) != 0) throw PosixError{ENODATA};
  mount.files.set_attribute(path_lock.path(), name, value);
  fuse_reply_err(request, 0);
}

void setxattr(Mount& mount, fuse_req_t request, fuse_ino_t number, const char* name,
              const char* value, std::size_t bytes, int flags) {
  change_attribute(mount, request, number, name, std::string_view(value, bytes), flags);
}

void removexattr(Mount& mount, fuse_req_t request, fuse_ino_t number, const char* name) {
  change_attribute(mount, request, number, name, std::nullopt, XATTR_REPLACE);
}

}  // namespace

void add_status_operations(fuse_lowlevel_ops& operations) {
  operations.getattr = operation<getattr>;
  operations.setattr = operation<setattr>;
  operations.statfs = operation<statfs>;
  operations.getxattr = operation<getxattr>;
  operations.listxattr = operation<listxattr>;
  operations.setxattr = operation<setxattr>;
  operations.removexattr = operation<removexattr>;
}

}  // namespace railyard::fuse
