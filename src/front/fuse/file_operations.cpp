// FUSE operations on open files.

#include <fcntl.h>

#include <exception>
#include <tuple>
#include <vector>

#include "fs/internal.hpp"
#include "mount.hpp"

namespace railyard::fuse {
namespace {

// Whoever truncates or appends does not share bytes with other writers, and so need not pay for
// tokens.
int token_flag_of(const Mount& mount, int flags) {
  const bool writes_in_place =
      (flags & O_ACCMODE) != O_RDONLY && (flags & (O_TRUNC | O_APPEND)) == 0;
  return writes_in_place && mount.options.commits == CommitPolicy::on_close
             ? internal::with_write_tokens
             : 0;
}

Handle& add_handle(const Mount& mount, const InodePtr& inode, const File& file,
                   fuse_file_info& info) {
  const bool writes =
      (info.flags & O_ACCMODE) != O_RDONLY || (info.flags & (O_CREAT | O_TRUNC)) != 0;
  const std::uint64_t changes = internal::outside_changes(file);
  Handle& handle =
      inode->add(file, writes, internal::revision(file), token_flag_of(mount, info.flags) != 0);
  handle.changes_shown = changes;
  // Through the page cache, the kernel would split an append at the end of a page.
  handle.bypasses_cache = (info.flags & (O_ACCMODE | O_APPEND)) == (O_WRONLY | O_APPEND);
  info.direct_io = handle.bypasses_cache ? 1 : 0;
  info.fh = reinterpret_cast<std::uintptr_t>(&handle);
  info.keep_cache = inode->keeps_pages_for(handle.revision_at_open);
  return handle;
}

// The kernel may have cached the name and the size before another node's commit. ESTALE makes it
// repeat the lookup and the open, but only once, so the retry must accept the file that it finds.
File open_newest(Mount& mount, pid_t thread, Inode& inode, const Inodes::PathLock& path_lock,
                 int flags) {
  const std::optional<File> opened = inode.file();
  if (!path_lock.has_path() && opened) return *opened;

  const std::string path =
      path_lock.has_path() ? path_lock.path() : mount.inodes.replaced_at(inode);
  const bool is_retry = mount.retries.take(thread, path);
  std::optional<File> file;
  try {
    file = mount.files.open(
        path, mount.options.read_only ? O_RDONLY : O_RDWR | token_flag_of(mount, flags));
  } catch (const FileError& error) {
    const int code = error.code();
    if (is_retry || (code != ENOENT && code != ENOTDIR && code != EISDIR && code != ELOOP)) throw;
  }
  if (file) {
    const Status status = file->status();
    inode.follow_merge();
    if (inode.is(status) && (is_retry || status.bytes == inode.reported_status().bytes))
      return *file;
    if (is_retry && opened) return *opened;
    if (is_retry) {
      inode.set_reported_status(status);
      return *file;
    }
  }
  mount.retries.expect(thread, path);
  throw PosixError{ESTALE};
}

void open(Mount& mount, fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  const auto [inode, path_lock] = mount.inodes.lock_path(number);
  mount.before_access(inode);
  const File file = open_newest(mount, fuse_req_ctx(request)->pid, *inode, path_lock, info->flags);
  if ((info->flags & O_TRUNC) != 0) {
    mount.await_other_writers(file);
    file.truncate(0);
    inode->set_reported_status(file.status());
  }
  mount.interception.invalidate_maps(*inode);
  const bool has_changed = file.status().changed != inode->reported_status().changed;
  const Handle& handle = add_handle(mount, inode, file, *info);
  if (has_changed || info->keep_cache == 0 || inode->status_timeout_seconds() == 0)
    mount.invalidate_status(*inode);
  if (fuse_reply_open(request, info) != 0) inode->remove(handle);
}

void create(Mount& mount, fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
            fuse_file_info* info) {
  const auto [folder, path_lock] = mount.inodes.lock_path(parent, name);
  const File file =
      mount.files.open(path_lock.path(),
                       O_RDWR | O_CREAT | internal::after_lookup |
                           token_flag_of(mount, info->flags) | (info->flags & (O_EXCL | O_TRUNC)),
                       status_for_new(request, *folder, mode));
  const Status status = file.status();
  const InodePtr inode = mount.inodes.remember({*folder, name}, status);
  mount.interception.invalidate_maps(*inode);
  const Handle& handle = add_handle(mount, inode, file, *info);
  const fuse_entry_param entry = to_entry(*inode, status);
  if (fuse_reply_create(request, &entry, info) == 0) return;
  inode->remove(handle);
  mount.inodes.forget(entry.ino, 1);
}

Handle& use(Mount& mount, const fuse_file_info* info) {
  Handle& handle = handle_of(info);
  mount.before_access(handle.inode);
  return handle;
}

void read(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, std::size_t bytes, off_t offset,
          fuse_file_info* info) {
  const Handle& handle = use(mount, info);
  const auto from = static_cast<std::uint64_t>(offset);
  if (handle.uses_tokens) internal::before_read(handle.file, {from, from + bytes}, &handle);
  thread_local std::vector<char> buffer;
  if (buffer.size() < bytes) buffer.resize(bytes);
  const std::size_t count = handle.file.read(from, {buffer.data(), bytes});
  handle.inode->note_read(handle, internal::revision(handle.file));
  fuse_reply_buf(request, buffer.data(), count);
}

void write(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, const char* data,
           std::size_t bytes, off_t offset, fuse_file_info* info) {
  Handle& handle = use(mount, info);
  const InodePtr inode = handle.inode;
  if (info->writepage != 0) handle.has_mapped_writes = true;
  const auto expected = static_cast<std::uint64_t>(offset);
  std::uint64_t actual = expected;
  if ((info->flags & O_APPEND) != 0 && info->writepage == 0) {
    actual = handle.file.append({data, bytes});
  } else {
    // The kernel writes mapped pages back when it likes, so they have no order to keep.
    const auto permit =
        info->writepage == 0 ? handle.before_write(expected, expected + bytes) : nullptr;
    handle.file.write(expected, {data, bytes});
  }
  const bool has_old_pages = info->writepage == 0 && handle.has_missed_writes();
  mount.interception.invalidate_maps(*inode);
  inode->note_write(expected + bytes);
  // A reader may have cached the last page, with zeros where these bytes are.
  if (handle.bypasses_cache) mount.invalidate_pages(*inode, std::min(expected, actual));
  fuse_reply_write(request, bytes);
  // A kernel that had an old size has cached an append in the wrong place.
  if (actual != expected || has_old_pages) mount.invalidate_pages(*inode);
}

void fallocate(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, int mode, off_t offset,
               off_t bytes, fuse_file_info* info) {
  if (mode != 0) throw PosixError{EOPNOTSUPP};
  const Handle& handle = use(mount, info);
  const auto end = static_cast<std::uint64_t>(offset + bytes);
  if (end > handle.file.status().bytes) {
    const auto permit = handle.before_resize(end);
    if (end > handle.file.status().bytes) handle.file.truncate(end);
  }
  handle.inode->note_write(end);
  fuse_reply_err(request, 0);
}

// Closing any descriptor of a file releases the process's fcntl locks on it, even if it fails.
void flush(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  // If intercepted writes cannot be recalled, the locks stay until the release has dropped those.
  Handle& handle = use(mount, info);
  std::exception_ptr failure;
  try {
    if (handle.writes) handle.file.flush();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (!internal::is_fenced(handle.file))
    internal::unlock(handle.file, {.owner = {info->lock_owner}});
  handle.flushed_at = std::chrono::steady_clock::now();
  if (failure) std::rethrow_exception(failure);
  fuse_reply_err(request, 0);
}

// MPI-IO promises that a sync shows what other ranks have synced.
void fsync(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, int /*data_only*/,
           fuse_file_info* info) {
  Handle& handle = use(mount, info);
  const Instant began = std::chrono::steady_clock::now();
  if (!mount.options.read_only) handle.file.sync();
  mount.show_outside_changes(handle, internal::catch_up(handle.file, began));
  fuse_reply_err(request, 0);
}

// The kernel sends release late, when another handle may have half rewritten the file. So release
// commits only writes made through mmap, as no close(2) follows those.
void release(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  Handle& handle = handle_of(info);
  const InodePtr inode = handle.inode;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception&) {
      std::ignore = mount.report_failure();
    }
  };
  attempt([&] { mount.before_access(inode); });
  attempt([&] { mount.interception.abandon(handle); });
  attempt([&] { internal::release_locks(handle.file, &handle); });
  // Remove the handle before committing: while an inode has a handle, its status comes from that
  // open file, which may have been replaced.
  const std::optional<File> written =
      handle.has_mapped_writes ? std::optional(handle.file) : std::nullopt;
  inode->remove(handle);
  if (written) attempt([&] { written->flush(); });
  fuse_reply_err(request, 0);
}

void ioctl(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, unsigned command,
           void* /*argument*/, fuse_file_info* info, unsigned flags, const void* input,
           std::size_t input_bytes, std::size_t /*max_output_bytes*/) {
  // Other users could not open the daemon's descriptors that the replies refer to.
  if ((flags & FUSE_IOCTL_DIR) != 0 || !is_from_owner(request)) throw PosixError{ENOTTY};
  const std::string output = mount.interception.ioctl(
      handle_of(info), command, {static_cast<const char*>(input), input_bytes});
  fuse_reply_ioctl(request, 0, output.data(), output.size());
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = operation<open>;
  operations.create = operation<create>;
  operations.read = operation<read>;
  operations.write = operation<write>;
  operations.fallocate = operation<fallocate>;
  operations.flush = operation<flush>;
  operations.fsync = operation<fsync>;
  operations.release = operation<release>;
  operations.ioctl = operation<ioctl>;
}

}  // namespace railyard::fuse
