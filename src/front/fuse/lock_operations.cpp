// FUSE operations for the locks of fcntl and flock. The kernel keeps those on folders and special
// files to itself, so they hold on this node only.

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "mount.hpp"

namespace railyard::fuse {
namespace {

using internal::Locking;
using internal::OwnedLock;

// close(2) returns before the kernel tells of the release that ends a handle's locks.
constexpr auto max_release_delay = 100ms;

OwnedLock lock_of(const struct flock& lock, const fuse_file_info* info) {
  return {{lock.l_type == F_WRLCK, static_cast<std::uint64_t>(lock.l_start),
           static_cast<std::uint64_t>(lock.l_len)},
          {info->lock_owner, &handle_of(info), lock.l_pid}};
}

std::optional<OwnedLock> acquire(const Mount& mount, fuse_req_t request, const Handle& handle,
                                 const OwnedLock& wanted, Locking how) {
  const auto is_interrupted = [&] {
    // With no signal pending, the program would get EINTR as the kernel's own ERESTARTSYS.
    if (mount.is_ending) throw PosixError{ENOTCONN};
    return fuse_req_interrupted(request) != 0;
  };
  for (const auto deadline = std::chrono::steady_clock::now() + max_release_delay;;) {
    auto other = internal::lock(handle.file, wanted, how, is_interrupted);
    if (!other || other->owner.handle == nullptr || std::chrono::steady_clock::now() > deadline ||
        !handle.inode->is_gone_or_flushed(other->owner.handle, max_release_delay))
      return other;
    std::this_thread::sleep_for(1ms);
  }
}

void take(Mount& mount, fuse_req_t request, Handle* handle, OwnedLock wanted, Locking how) {
  // A lock that becomes shared commits the file.
  mount.before_access(handle->inode);
  if (acquire(mount, request, *handle, wanted, how)) throw PosixError{EAGAIN};
  try {
    mount.show_outside_changes(*handle, internal::outside_changes(handle->file));
  } catch (const Error&) {
    // The lock is held, so the call must succeed. The next read meets the error.
    mount.invalidate_pages(*handle->inode);
  }
  fuse_reply_err(request, 0);
}

void set(Mount& mount, fuse_req_t request, Handle& handle, const OwnedLock& wanted, bool unlocks,
         bool waits) {
  if (unlocks) {
    mount.before_access(handle.inode);
    internal::unlock(handle.file, wanted);
    fuse_reply_err(request, 0);
  } else if (!waits) {
    take(mount, request, &handle, wanted, Locking::attempt);
  } else {
    // Not on a thread of libfuse: once all of those waited, none would be left to unlock.
    std::thread([request, &handle, wanted, waiter = mount.lock_waiters] {
      operation<take>(request, &handle, wanted, Locking::wait);
    }).detach();
  }
}

void setlk(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info,
           struct flock* lock, int waits) {
  set(mount, request, handle_of(info), lock_of(*lock, info), lock->l_type == F_UNLCK, waits != 0);
}

void flock(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info, int how) {
  const OwnedLock wanted{{.exclusive = (how & LOCK_EX) != 0, .flock = true},
                         {info->lock_owner, &handle_of(info)}};
  set(mount, request, handle_of(info), wanted, (how & LOCK_UN) != 0, (how & LOCK_NB) == 0);
}

void getlk(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info,
           struct flock* lock) {
  struct flock found{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  if (const auto other =
          acquire(mount, request, handle_of(info), lock_of(*lock, info), Locking::test)) {
    found.l_type = other->options.exclusive ? F_WRLCK : F_RDLCK;
    found.l_start = static_cast<off_t>(other->options.offset);
    // A length that would pass the largest offset means the same as none.
    if (other->options.offset + other->options.bytes <= INT64_MAX)
      found.l_len = static_cast<off_t>(other->options.bytes);
    found.l_pid = other->owner.process;
  }
  fuse_reply_lock(request, &found);
}

}  // namespace

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.getlk = operation<getlk>;
  operations.setlk = operation<setlk>;
  operations.flock = operation<flock>;
}

}  // namespace railyard::fuse
