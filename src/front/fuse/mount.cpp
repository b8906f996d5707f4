#include "mount.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <new>
#include <thread>
#include <tuple>

#include "base/text.hpp"

namespace railyard::fuse {
namespace {

bool is_routine(int code) {
  return code == ENOENT || code == EEXIST || code == ENOTEMPTY || code == ENOTDIR ||
         code == EISDIR || code == ENODATA || code == ENAMETOOLONG || code == EINTR;
}

std::string store_variables_of(const Settings& settings) {
  std::string variables;
  for (const char* name : intercept::store_variables) {
    if (const auto value = lookup(settings.environment(), name))
      variables.append(name).append("=").append(*value).push_back('\0');
  }
  return variables;
}

}  // namespace

void Retries::expect(pid_t thread, const std::string& path) {
  const std::scoped_lock lock(mutex_);
  paths_[thread] = path;
}

bool Retries::take(pid_t thread, std::string_view path) {
  const std::scoped_lock lock(mutex_);
  const auto expected = paths_.extract(thread);
  return expected && expected.mapped() == path;
}

Mount::Mount(std::string location, const FileSystemOptions& chosen, const Settings& settings,
             Log& messages)
    : container(std::move(location)),
      files(container, chosen, settings,
            [&messages](std::string_view notice) { messages.write(notice); }),
      options(chosen),
      log(messages),
      inodes(files.status("/").value()),
      store_variables(store_variables_of(settings)),
      interception(*this) {}

void Mount::before_access(const InodePtr& inode) {
  if (inode && inode->type() == FileType::file) interception.recall(inode->number());
}

void Mount::await_other_writers(const File& file) const {
  if (options.commits == CommitPolicy::on_close) internal::recall_tokens(file);
}

void Mount::commit() {
  if (options.read_only) return;
  interception.recall_all();
  files.commit();
}

void Mount::show_outside_changes(Handle& handle, std::uint64_t changes) {
  if (changes == handle.changes_shown) return invalidate_status(*handle.inode);
  interception.invalidate_maps(*handle.inode);
  invalidate_pages(*handle.inode);
  handle.changes_shown = changes;
}

void Mount::notice_fence() {
  const std::uint64_t fences = internal::fences(files);
  if (std::exchange(fences_noticed, fences) == fences) return;
  log.write(
      "another node has taken over this mount's locks, as it gave no sign of life; what was "
      "not committed is lost, and files that are open fail until they are opened again");
  for (const InodePtr& inode : inodes.open_files()) invalidate_pages(*inode);
}

// The wait has a limit, as a waiter may be held up by a read that nobody serves any more.
void Mount::await_lock_waiters() const {
  for (Duration waited{}; lock_waiters.use_count() > 1 && waited < 5s; waited += 1ms)
    std::this_thread::sleep_for(1ms);
}

void Mount::invalidate_status(const Inode& inode) const {
  fuse_lowlevel_notify_inval_inode(session, inode.number(), -1, 0);
}

void Mount::invalidate_pages(const Inode& inode, std::uint64_t offset, std::uint64_t bytes) const {
  if (is_ending) return;
  fuse_lowlevel_notify_inval_inode(session, inode.number(), static_cast<off_t>(offset),
                                   static_cast<off_t>(bytes));
}

// Storing a byte in the kernel's cache is the one way to tell it a size that it cannot ignore.
void Mount::show_growth(const Inode& inode, const File& file) const {
  const std::uint64_t size = file.status().bytes;
  char last = 0;
  if (is_ending || size <= inode.reported_status().bytes || file.read(size - 1, {&last, 1}) == 0)
    return;
  fuse_bufvec bytes{.count = 1, .buf = {{.size = 1, .mem = &last}}};
  fuse_lowlevel_notify_store(session, inode.number(), static_cast<off_t>(size - 1), &bytes, {});
  invalidate_pages(inode);
}

int Mount::report_failure() const noexcept {
  try {
    throw;
  } catch (const Error& error) {
    const int code = errno_of(error);
    if (dynamic_cast<const FileError*>(&error) == nullptr || !is_routine(code)) {
      log.write(error.what());
    }
    return code;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception& error) {
    log.write(error.what());
    return EIO;
  }
}

fuse_entry_param to_entry(const Inode& inode, const Status& status) {
  return {.ino = inode.number(),
          .attr = to_stat(status),
          .attr_timeout = inode.status_timeout_seconds(),
          .entry_timeout = cache_timeout_seconds};
}

Status status_of(const Mount& mount, const Inode& inode, const Inodes::PathLock& path_lock) {
  if (const auto file = inode.file()) return file->status();
  const auto status = mount.files.status(path_lock.path());
  if (!status || !inode.is(*status)) throw PosixError{ESTALE};
  return *status;
}

bool is_from_owner(fuse_req_t request) {
  const uid_t user = fuse_req_ctx(request)->uid;
  return user == ::geteuid() || user == 0;
}

void catch_up(const Mount& mount) { std::ignore = mount.files.list("/", nullptr, 1); }

void require_at_path(const Mount& mount, const Inode& inode, const Inodes::PathLock& path_lock) {
  if (inode.type() != FileType::folder && inode.reported_status().links > 1) catch_up(mount);
  const auto status = mount.files.status(path_lock.path());
  if (!status || !inode.is(*status)) throw PosixError{ESTALE};
}

StatusChange status_for_new(fuse_req_t request, const Inode& folder, mode_t mode) {
  const fuse_ctx& caller = *fuse_req_ctx(request);
  const Status parent = folder.reported_status();
  const bool inherits = (parent.mode & S_ISGID) != 0;
  if (inherits && S_ISDIR(mode)) mode |= S_ISGID;
  return {
      .mode = mode & ALLPERMS, .owner = caller.uid, .group = inherits ? parent.group : caller.gid};
}

}  // namespace railyard::fuse
