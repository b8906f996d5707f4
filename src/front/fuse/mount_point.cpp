#include "mount_point.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <filesystem>
#include <memory>
#include <thread>
#include <vector>

#include "base/checksum.hpp"
#include "base/child.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::fuse {
namespace {

constexpr Duration lock_timeout = 600s;
constexpr Duration tick = 5ms;

[[noreturn]] void fail_busy(const std::string& folder) {
  fail(ErrorKind::conflict,
       "cannot unmount {}: it is in use; end the programs that `fuser -m` lists for it, and run "
       "the same command again",
       folder);
}

void remove_as_user(const std::string& folder, bool even_if_busy) {
  const Descriptor errors(::memfd_create("railyard", MFD_CLOEXEC));
  Environment environment = Settings().environment();
  environment["LC_ALL"] = "C";
  Child helper({"fusermount3", even_if_busy ? "-uz" : "-u", "--", folder}, environment,
               {.errors = errors.get()}, "fusermount3");
  while (!helper.has_ended()) std::this_thread::sleep_for(tick);
  if (helper.exit_code() == 0) return;
  std::string said(PIPE_BUF, '\0');
  said.resize(errors.read_at(0, said, "fusermount3's message"));
  if (trim(said).ends_with("busy")) fail_busy(folder);
  fail(ErrorKind::denied, "cannot unmount {}: {}; run it as the user who mounted it", folder,
       trim(said));
}

}  // namespace

std::string resolve(const std::string& folder) {
  std::filesystem::path path = std::filesystem::absolute(folder);
  // Strip a trailing "/" or "/.", as resolving even those fails on a stale mount.
  while (path.has_relative_path() && (!path.has_filename() || path.filename() == ".")) {
    path = path.parent_path();
  }
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), ::free);
  return real ? real.get() : path.lexically_normal().string();
}

std::optional<Mounted> mounted_on(const std::string& folder) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"),
                                                    ::endmntent);
  if (!table) fail_errno(errno, "read", "/proc/self/mounts");
  std::optional<Mounted> found;
  std::vector<char> line(16 * PATH_MAX);
  for (mntent entry{};
       ::getmntent_r(table.get(), &entry, line.data(), static_cast<int>(line.size())) != nullptr;) {
    if (entry.mnt_dir != folder) continue;
    found = {entry.mnt_fsname, entry.mnt_type, ::hasmntopt(&entry, "ro") != nullptr,
             ::hasmntopt(&entry, "allow_other") != nullptr};
  }
  return found;
}

bool is_stale(const std::string& folder) {
  struct statfs room{};
  return ::statfs(folder.c_str(), &room) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

bool shows_destroyed_container(const std::string& folder) {
  struct statx status{};
  return ::statx(AT_FDCWD, folder.c_str(), AT_STATX_FORCE_SYNC, STATX_MODE, &status) != 0 &&
         errno == ESTALE;
}

std::optional<std::uint64_t> device_of(const std::string& folder) {
  struct statx status{};
  if (::statx(AT_FDCWD, folder.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return std::nullopt;
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

void remove_mount(const std::string& folder, bool even_if_busy) {
  if (::umount2(folder.c_str(), UMOUNT_NOFOLLOW | (even_if_busy ? MNT_DETACH : 0)) == 0) return;
  if (errno == EPERM) return remove_as_user(folder, even_if_busy);
  if (errno == EBUSY) fail_busy(folder);
  fail_errno(errno, "unmount", folder);
}

// The lock is a socket bound to an abstract name, which is local to the node even if the folder is
// shared, and leaves no file behind. Nobody connects to it.
Descriptor lock_mount_point(const std::string& folder) {
  Descriptor lock(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!lock) fail_errno(errno, "make", "a socket");
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string digest = to_hex(Digest(Digest::Algorithm::sha256).add(folder).finish());
  fmt::format("railyard-mount-{}", digest).copy(address.sun_path + 1, sizeof address.sun_path - 1);

  const Instant limit = std::chrono::steady_clock::now() + lock_timeout;
  while (::bind(lock.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != EADDRINUSE) fail_errno(errno, "lock", folder);
    if (std::chrono::steady_clock::now() > limit) {
      fail(ErrorKind::conflict,
           "another process is still mounting or unmounting {}; end it, or wait for it", folder);
    }
    std::this_thread::sleep_for(tick);
  }
  return lock;
}

}  // namespace railyard::fuse
