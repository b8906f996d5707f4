#include "api/posix_status.hpp"

#include "base/units.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t sector_bytes = 512;

timespec to_timespec(Timestamp time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.time_since_epoch().count(), (time - seconds).count()};
}

mode_t type_bits(const Status& status) {
  const FileType type = status.type;
  if (status.special != 0) return status.special;
  if (type == FileType::folder) return S_IFDIR;
  return type == FileType::link ? S_IFLNK : S_IFREG;
}

}  // namespace

struct stat to_stat(const Status& status) {
  const std::uint64_t bytes =
      status.type == FileType::link ? status.link_target.size() : status.bytes;
  struct stat result{};
  result.st_ino = status.id;
  result.st_mode = type_bits(status) | (status.mode & ALLPERMS);
  result.st_nlink = status.links;
  result.st_rdev = status.device;
  result.st_uid = status.owner;
  result.st_gid = status.group;
  result.st_size = static_cast<off_t>(bytes);
  result.st_blocks = static_cast<blkcnt_t>((bytes + sector_bytes - 1) / sector_bytes);
  result.st_blksize = 128 * kib;
  result.st_atim = to_timespec(status.accessed);
  result.st_mtim = to_timespec(status.modified);
  result.st_ctim = to_timespec(status.changed);
  return result;
}

}  // namespace railyard
