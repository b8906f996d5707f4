#include "front/intercept/identity.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdio>

#include "front/intercept/next.hpp"

namespace railyard::intercept {
namespace {

// Above the descriptor numbers that shells and programs pick for themselves.
constexpr int lowest_own_descriptor = 300;

std::optional<FileStat> cached_stat(int folder, const char* path) {
  struct statx status;
  if (::statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_SIZE,
              &status) != 0) {
    return std::nullopt;
  }
  return FileStat{{makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino},
                  S_ISREG(status.stx_mode),
                  status.stx_size};
}

}  // namespace

std::optional<FileStat> cached_stat(int descriptor) { return cached_stat(descriptor, ""); }

OwnDescriptor OwnDescriptor::copy_of(int descriptor) {
  OwnDescriptor copy;
  if (const auto seen = cached_stat(descriptor)) {
    copy.descriptor_ = ::fcntl(descriptor, F_DUPFD_CLOEXEC, lowest_own_descriptor);
    copy.identity_ = seen->identity;
  }
  return copy;
}

OwnDescriptor OwnDescriptor::open(const RemoteFile& file) {
  char path[48];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", file.process, file.descriptor);
  // In another PID namespace the id may be some other process's, whose files must not be opened.
  const auto seen = cached_stat(AT_FDCWD, path);
  if (!seen || seen->identity != Identity{file.device, file.inode}) return {};
  const int opened = ::open(path, O_RDWR | O_CLOEXEC);
  if (opened < 0) return {};
  OwnDescriptor own = copy_of(opened);
  NEXT(close)(opened);
  if (!own.is(file)) own.close();
  return own;
}

int OwnDescriptor::get() const {
  if (descriptor_ <= 0) return -1;
  const auto seen = cached_stat(descriptor_);
  return seen && seen->identity == identity_ ? descriptor_ : -1;
}

bool OwnDescriptor::is(const RemoteFile& file) const {
  return identity_ == Identity{file.device, file.inode} && get() >= 0;
}

void OwnDescriptor::close() {
  if (get() >= 0) NEXT(close)(descriptor_);
  *this = {};
}

}  // namespace railyard::intercept
