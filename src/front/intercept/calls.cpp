// Interposes the C library's calls that read, write, close or replace a descriptor.

#include <unistd.h>

#include <climits>

#include "front/intercept/back_end.hpp"
#include "front/intercept/next.hpp"

namespace railyard::intercept {
namespace {

template <class PassOn>
ssize_t vectored(Direction direction, int fd, const iovec* pieces, int count,
                 std::optional<off_t> offset, PassOn pass_on) {
  if (count <= 0 || count > IOV_MAX || offset.value_or(0) < 0) return pass_on();
  const auto result = serve({direction, fd, {pieces, static_cast<std::size_t>(count)}, offset});
  return result ? *result : pass_on();
}

template <class PassOn>
ssize_t plain(Direction direction, int fd, const void* data, size_t bytes,
              std::optional<off_t> offset, PassOn pass_on) {
  const iovec piece{const_cast<void*>(data), bytes};
  return vectored(direction, fd, &piece, 1, offset, pass_on);
}

template <class PassOn>
ssize_t flagged(Direction direction, int fd, const iovec* pieces, int count, off_t offset,
                int flags, PassOn pass_on) {
  if (flags != 0) return pass_on();
  return vectored(direction, fd, pieces, count, offset == -1 ? std::nullopt : std::optional(offset),
                  pass_on);
}

// A signal handler may be the first to call these functions, and dlsym is not safe there.
[[gnu::constructor]] void look_up_early() {
  NEXT(read);
  NEXT(write);
  NEXT(close);
  NEXT(dup2);
}

}  // namespace
}  // namespace railyard::intercept

using namespace railyard::intercept;

static_assert(sizeof(off_t) == sizeof(off64_t), "each call serves as its own 64-bit variant");

extern "C" {
#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)

[[noreturn]] void __chk_fail();

ssize_t read(int fd, void* data, size_t bytes) {
  return plain(Direction::read, fd, data, bytes, {}, [&] { return NEXT(read)(fd, data, bytes); });
}

ssize_t write(int fd, const void* data, size_t bytes) {
  return plain(Direction::write, fd, data, bytes, {}, [&] { return NEXT(write)(fd, data, bytes); });
}

ssize_t pread(int fd, void* data, size_t bytes, off_t offset) {
  return plain(Direction::read, fd, data, bytes, offset,
               [&] { return NEXT(pread)(fd, data, bytes, offset); });
}

ssize_t pwrite(int fd, const void* data, size_t bytes, off_t offset) {
  return plain(Direction::write, fd, data, bytes, offset,
               [&] { return NEXT(pwrite)(fd, data, bytes, offset); });
}

ssize_t readv(int fd, const iovec* pieces, int count) {
  return vectored(Direction::read, fd, pieces, count, {},
                  [&] { return NEXT(readv)(fd, pieces, count); });
}

ssize_t writev(int fd, const iovec* pieces, int count) {
  return vectored(Direction::write, fd, pieces, count, {},
                  [&] { return NEXT(writev)(fd, pieces, count); });
}

ssize_t preadv(int fd, const iovec* pieces, int count, off_t offset) {
  return vectored(Direction::read, fd, pieces, count, offset,
                  [&] { return NEXT(preadv)(fd, pieces, count, offset); });
}

ssize_t pwritev(int fd, const iovec* pieces, int count, off_t offset) {
  return vectored(Direction::write, fd, pieces, count, offset,
                  [&] { return NEXT(pwritev)(fd, pieces, count, offset); });
}

ssize_t preadv2(int fd, const iovec* pieces, int count, off_t offset, int flags) {
  return flagged(Direction::read, fd, pieces, count, offset, flags,
                 [&] { return NEXT(preadv2)(fd, pieces, count, offset, flags); });
}

ssize_t pwritev2(int fd, const iovec* pieces, int count, off_t offset, int flags) {
  return flagged(Direction::write, fd, pieces, count, offset, flags,
                 [&] { return NEXT(pwritev2)(fd, pieces, count, offset, flags); });
}

ssize_t __read_chk(int fd, void* data, size_t bytes, size_t room) {
  if (bytes > room) __chk_fail();
  return read(fd, data, bytes);
}

ssize_t __pread_chk(int fd, void* data, size_t bytes, off_t offset, size_t room) {
  if (bytes > room) __chk_fail();
  return pread(fd, data, bytes, offset);
}

[[gnu::alias("pread")]] ssize_t pread64(int, void*, size_t, off64_t);
[[gnu::alias("pwrite")]] ssize_t pwrite64(int, const void*, size_t, off64_t);
[[gnu::alias("preadv")]] ssize_t preadv64(int, const iovec*, int, off64_t);
[[gnu::alias("pwritev")]] ssize_t pwritev64(int, const iovec*, int, off64_t);
[[gnu::alias("preadv2")]] ssize_t preadv64v2(int, const iovec*, int, off64_t, int);
[[gnu::alias("pwritev2")]] ssize_t pwritev64v2(int, const iovec*, int, off64_t, int);
[[gnu::alias("__pread_chk")]] ssize_t __pread64_chk(int, void*, size_t, off64_t, size_t);

int close(int fd) {
  forget(fd);
  return NEXT(close)(fd);
}

int dup2(int from, int to) noexcept {
  if (from != to) forget(to);
  return NEXT(dup2)(from, to);
}

int dup3(int from, int to, int flags) noexcept {
  if (from != to) forget(to);
  return NEXT(dup3)(from, to, flags);
}

// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
}
