#include "store/posix/file_system_kind.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <initializer_list>

#include "base/error.hpp"
#include "base/fuse_marks.hpp"
#include "base/path.hpp"

namespace railyard::posix {
namespace {

// The kernel's headers lack these, or only recent ones have them.
constexpr std::uint32_t lustre_magic = 0x0bd00bd0;
constexpr std::uint32_t xfs_magic = 0x58465342;

enum class Reach : std::uint8_t { local, shared, unsure };

struct KnownKind {
  std::uint32_t type;
  std::string_view name;
  Reach reach;
};

constexpr auto known_kinds = std::to_array<KnownKind>({
    {BTRFS_SUPER_MAGIC, "btrfs", Reach::local},
    {EXT4_SUPER_MAGIC, "ext4", Reach::local},
    {OVERLAYFS_SUPER_MAGIC, "overlay", Reach::local},
    {TMPFS_MAGIC, "tmpfs", Reach::local},
    {xfs_magic, "xfs", Reach::local},
    {0x19830326, "beegfs", Reach::shared},
    {0x00c36400, "ceph", Reach::shared},
    {0xff534d42, "cifs", Reach::shared},
    {fuse_magic, "fuse", Reach::shared},
    {0x47504653, "gpfs", Reach::shared},
    {lustre_magic, "lustre", Reach::shared},
    {NFS_SUPER_MAGIC, "nfs", Reach::shared},
    {0xaad7aaea, "panfs", Reach::shared},
    {0xfe534d42, "smb2", Reach::shared},
    {0x18031977, "wekafs", Reach::shared},
    {0x2fc12fc1, "zfs", Reach::unsure},
});

KnownKind look_up(std::uint32_t type) {
  const auto* const found = std::ranges::find(known_kinds, type, &KnownKind::type);
  return found != known_kinds.end() ? *found : KnownKind{type, "", Reach::unsure};
}

bool is_among(std::uint32_t type, std::initializer_list<std::uint32_t> types) {
  return std::ranges::find(types, type) != types.end();
}

bool syncfs_reports_errors() {
  utsname system{};
  return ::uname(&system) == 0 && ::strverscmp(system.release, "5.8") >= 0;
}

}  // namespace

FileSystemKind::FileSystemKind(const Descriptor& file) {
  struct statfs status{};
  if (::fstatfs(file.get(), &status) == 0) type_ = static_cast<std::uint32_t>(status.f_type);
}

FileSystemKind::FileSystemKind(std::string path) {
  struct statfs status{};
  while (::statfs(path.c_str(), &status) != 0 && path.size() > 1) path = parent_of(path);
  type_ = static_cast<std::uint32_t>(status.f_type);
}

std::string FileSystemKind::name() const {
  const std::string_view known = look_up(type_).name;
  return known.empty() ? fmt::format("{:#x}", type_) : std::string(known);
}

bool FileSystemKind::is_local() const { return look_up(type_).reach == Reach::local; }

bool FileSystemKind::is_shared() const { return look_up(type_).reach == Reach::shared; }

bool FileSystemKind::is_fuse() const { return type_ == fuse_magic; }

bool FileSystemKind::is_nfs() const { return type_ == NFS_SUPER_MAGIC; }

// FUSE does not pass syncfs on to its server. Lustre sends its pages, but commits nothing.
bool FileSystemKind::has_sound_syncfs() const {
  static const bool reports_errors = syncfs_reports_errors();
  return is_local() && reports_errors;
}

bool FileSystemKind::has_sound_range_sync() const {
  return is_among(type_, {EXT4_SUPER_MAGIC, xfs_magic});
}

// ZFS has reported holes in data that was just written, and may be what an NFS server exports.
bool FileSystemKind::has_sound_holes() const { return is_local() || type_ == lustre_magic; }

bool FileSystemKind::has_sound_sizes() const {
  return !is_among(type_, {PROC_SUPER_MAGIC, SYSFS_MAGIC, CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,
                           DEBUGFS_MAGIC, TRACEFS_MAGIC, SECURITYFS_MAGIC, SELINUX_MAGIC});
}

bool FileSystemKind::is_in_memory() const {
  return is_among(type_, {TMPFS_MAGIC, HUGETLBFS_MAGIC, RAMFS_MAGIC});
}

bool FileSystemKind::hides_mapped_writes() const {
  return is_in_memory() || type_ == OVERLAYFS_SUPER_MAGIC;
}

bool is_refusal_of_attribute(int code) {
  return code == EPERM || code == EOPNOTSUPP || code == ENOSYS;
}

void fail_on_handle(int code, std::string_view action, std::string_view path) {
  fail_errno(code == ENOENT ? ESTALE : code, action, path);
}

struct stat status_of(const Descriptor& file, std::string_view path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_on_handle(errno, "look at", path);
  return status;
}

void sync_folder(const Descriptor& folder, std::string_view path) {
  if (::fsync(folder.get()) != 0 && errno != EINVAL && errno != EOPNOTSUPP && errno != ENOSYS)
    fail_on_handle(errno, "sync", path);
}

void refresh_status(int folder, const char* name, int flags) {
  struct statx status{};
  // If this fails, so does the stat that follows.
  ::statx(folder, name, flags | AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
}

}  // namespace railyard::posix
