// Interposes the calls for which the kernel uses its cached file size, which is out of date after
// writes under a lease. Each refreshes the size first.

#include "front/intercept/mappings.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "front/intercept/descriptors.hpp"
#include "front/intercept/next.hpp"

namespace railyard::intercept {
namespace {

constinit std::array<std::atomic<bool>, 4093> mapped{};

std::atomic<bool>& mapped_flag_of(std::uint64_t inode) { return mapped[inode % mapped.size()]; }

std::optional<std::uint64_t> refresh_size(int descriptor) {
  struct stat status;
  if (!is_on_mount(descriptor) || ::fstat(descriptor, &status) != 0) return std::nullopt;
  return status.st_ino;
}

}  // namespace

bool may_be_mapped(const Identity& file) { return mapped_flag_of(file.inode); }

}  // namespace railyard::intercept

using namespace railyard::intercept;

extern "C" {
#pragma GCC visibility push(default)

void* mmap(void* address, size_t bytes, int protection, int flags, int fd, off_t offset) noexcept {
  if (const auto inode = refresh_size(fd)) mapped_flag_of(*inode) = true;
  return NEXT(mmap)(address, bytes, protection, flags, fd, offset);
}

ssize_t sendfile(int to, int from, off_t* offset, size_t bytes) noexcept {
  refresh_size(from);
  return NEXT(sendfile)(to, from, offset, bytes);
}

ssize_t splice(int from, off64_t* from_offset, int to, off64_t* to_offset, size_t bytes,
               unsigned flags) {
  refresh_size(from);
  return NEXT(splice)(from, from_offset, to, to_offset, bytes, flags);
}

ssize_t copy_file_range(int from, off64_t* from_offset, int to, off64_t* to_offset, size_t bytes,
                        unsigned flags) {
  refresh_size(from);
  return NEXT(copy_file_range)(from, from_offset, to, to_offset, bytes, flags);
}

[[gnu::alias("mmap")]] void* mmap64(void*, size_t, int, int, int, off64_t) noexcept;
[[gnu::alias("sendfile")]] ssize_t sendfile64(int, int, off64_t*, size_t) noexcept;

#pragma GCC visibility pop
}
