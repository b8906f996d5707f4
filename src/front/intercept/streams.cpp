// Interposes stdio. The reads and writes inside stdio cannot be interposed, so these wrappers
// transfer the data just before stdio would. Streams remain the C library's own, and all other
// calls on them work unchanged. The FILE fields used here are part of glibc's binary interface.

#include <stdio_ext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "front/intercept/back_end.hpp"
#include "front/intercept/descriptors.hpp"
#include "front/intercept/direct_file.hpp"
#include "front/intercept/next.hpp"

#undef fread_unlocked
#undef fwrite_unlocked

// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[noreturn]] void __chk_fail();
extern "C" int __vfprintf_chk(FILE* stream, int flag, const char* format, va_list arguments);
// NOLINTEND(readability-identifier-naming)

namespace railyard::intercept {
namespace {

/// Makes stdio ask the kernel for the offset, in place of the one that it remembers.
constexpr off64_t unknown_offset = -1;

/// A bit of FILE::_flags. Without it, as in a memory stream, _fileno holds an arbitrary number.
constexpr int has_descriptor = 0x2000;
/// A bit of FILE::_flags2: the stream was opened with "m", so its buffer is a mapping of the file.
constexpr int is_mapped = 1;

bool is_candidate(FILE* stream) {
  return (stream->_flags & has_descriptor) != 0 && is_on_mount(stream->_fileno) &&
         (stream->_flags2 & is_mapped) == 0 && stream->_mode <= 0;
}

/// Writes the stream's buffer and then `data`, and returns how many bytes of `data` were written.
std::size_t drain(FILE* stream, const char* data, std::size_t bytes) {
  const std::size_t pending = __fpending(stream);
  // The buffer starts at the descriptor's offset only if _IO_read_end equals _IO_write_base.
  if (pending == 0 || stream->_IO_read_end != stream->_IO_write_base) return 0;
  const iovec pieces[] = {{stream->_IO_write_base, pending}, {const_cast<char*>(data), bytes}};
  const ssize_t result = serve({Direction::write, stream->_fileno, pieces}).value_or(0);
  if (result <= 0) return 0;
  const std::size_t drained = std::min<std::size_t>(result, pending);
  std::memmove(stream->_IO_write_base, stream->_IO_write_base + drained, pending - drained);
  stream->_IO_write_ptr -= drained;
  stream->_offset = unknown_offset;
  return result - drained;
}

std::size_t put(FILE* stream, const char* data, std::size_t bytes) {
  const auto buffer = [&](std::size_t from, std::size_t to) {
    return NEXT(fwrite_unlocked)(data + from, 1, to - from, stream);
  };
  if (bytes <= static_cast<std::size_t>(stream->_IO_write_end - stream->_IO_write_ptr)) {
    return buffer(0, bytes);
  }
  std::size_t done = 0;
  if (__fpending(stream) == 0) {
    // Buffering one byte makes stdio validate the stream and switch it to writing.
    if (buffer(0, 1) == 0) return 0;
    done = 1;
  }
  if (bytes >= static_cast<std::size_t>(stream->_IO_buf_end - stream->_IO_write_ptr)) {
    done += drain(stream, data + done, bytes - done);
  }
  return done + buffer(done, bytes);
}

std::size_t get(FILE* stream, char* data, std::size_t bytes) {
  const auto buffered = static_cast<std::size_t>(stream->_IO_read_end - stream->_IO_read_ptr);
  std::size_t done = 0;
  if (bytes > buffered && __freadable(stream) != 0 && __fwriting(stream) == 0 &&
      stream->_IO_save_base == nullptr && feof_unlocked(stream) == 0) {
    done = NEXT(fread_unlocked)(data, 1, buffered, stream);
    const iovec rest{data + done, bytes - done};
    const ssize_t result = serve({Direction::read, stream->_fileno, {&rest, 1}}).value_or(0);
    if (result > 0) {
      done += result;
      stream->_IO_read_base = stream->_IO_read_ptr = stream->_IO_read_end = stream->_IO_buf_base;
      stream->_offset = unknown_offset;
    }
  }
  return done + NEXT(fread_unlocked)(data + done, 1, bytes - done, stream);
}

/// Returns size * count, or 0 on overflow.
std::size_t product(std::size_t size, std::size_t count) {
  std::size_t bytes = 0;
  return __builtin_mul_overflow(size, count, &bytes) ? 0 : bytes;
}

bool should_put(FILE* stream, std::size_t bytes) {
  return bytes > 0 && is_candidate(stream) && __flbf(stream) == 0 && __fbufsize(stream) != 1;
}

bool should_get(FILE* stream, std::size_t bytes) {
  return bytes >= min_direct_read_bytes && is_candidate(stream);
}

/// Runs `work` with the stream locked. Cancellation is off, as it would leave the stream locked.
template <class Work>
auto locked(FILE* stream, Work work) {
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  flockfile(stream);
  const auto result = work();
  funlockfile(stream);
  pthread_setcancelstate(cancel_state, nullptr);
  return result;
}

/// Drains the buffer if it is over half full, so that output of unknown length seldom fills it.
/// False if a write fails.
bool make_room(FILE* stream) {
  const auto has_room = [&] { return 2 * __fpending(stream) <= __fbufsize(stream); };
  return !should_put(stream, 1) || locked(stream, [&] {
    if (!has_room()) drain(stream, nullptr, 0);
    return has_room() || fflush_unlocked(stream) == 0;
  });
}

}  // namespace
}  // namespace railyard::intercept

using namespace railyard::intercept;

extern "C" {
#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)

size_t fwrite_unlocked(const void* data, size_t size, size_t count, FILE* stream) {
  const size_t bytes = product(size, count);
  if (!should_put(stream, bytes)) return NEXT(fwrite_unlocked)(data, size, count, stream);
  return put(stream, static_cast<const char*>(data), bytes) / size;
}

size_t fwrite(const void* data, size_t size, size_t count, FILE* stream) {
  const size_t bytes = product(size, count);
  if (!should_put(stream, bytes)) return NEXT(fwrite)(data, size, count, stream);
  return locked(stream, [&] { return put(stream, static_cast<const char*>(data), bytes); }) / size;
}

size_t fread_unlocked(void* data, size_t size, size_t count, FILE* stream) {
  const size_t bytes = product(size, count);
  if (!should_get(stream, bytes)) return NEXT(fread_unlocked)(data, size, count, stream);
  return get(stream, static_cast<char*>(data), bytes) / size;
}

size_t fread(void* data, size_t size, size_t count, FILE* stream) {
  const size_t bytes = product(size, count);
  if (!should_get(stream, bytes)) return NEXT(fread)(data, size, count, stream);
  return locked(stream, [&] { return get(stream, static_cast<char*>(data), bytes); }) / size;
}

size_t __fread_chk(void* data, size_t room, size_t size, size_t count, FILE* stream) {
  if (size != 0 && count > room / size) __chk_fail();
  return fread(data, size, count, stream);
}

size_t __fread_unlocked_chk(void* data, size_t room, size_t size, size_t count, FILE* stream) {
  if (size != 0 && count > room / size) __chk_fail();
  return fread_unlocked(data, size, count, stream);
}

int fputs(const char* text, FILE* stream) {
  if (!make_room(stream)) return EOF;
  return NEXT(fputs)(text, stream);
}

int vfprintf(FILE* stream, const char* format, va_list arguments) {
  if (!make_room(stream)) return EOF;
  return NEXT(vfprintf)(stream, format, arguments);
}

int __vfprintf_chk(FILE* stream, int flag, const char* format, va_list arguments) {
  if (!make_room(stream)) return EOF;
  return NEXT(__vfprintf_chk)(stream, flag, format, arguments);
}

int fprintf(FILE* stream, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = vfprintf(stream, format, arguments);
  va_end(arguments);
  return result;
}

int __fprintf_chk(FILE* stream, int flag, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = __vfprintf_chk(stream, flag, format, arguments);
  va_end(arguments);
  return result;
}

int printf(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = vfprintf(stdout, format, arguments);
  va_end(arguments);
  return result;
}

int __printf_chk(int flag, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int result = __vfprintf_chk(stdout, flag, format, arguments);
  va_end(arguments);
  return result;
}

int puts(const char* text) {
  if (!make_room(stdout)) return EOF;
  return NEXT(puts)(text);
}

int fclose(FILE* stream) {
  forget(stream->_fileno);
  return NEXT(fclose)(stream);
}

// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
}
