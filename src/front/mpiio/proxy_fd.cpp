#include "front/mpiio/proxy_fd.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>
#include <utility>
#include <vector>

#include "front/intercept/back_end.hpp"
#include "front/intercept/next.hpp"
#include "front/mpiio/errors.hpp"

namespace railyard::mpiio {
namespace {

using intercept::descriptor_limit;

// Nothing can be made in this folder, so nothing is left there.
constexpr std::string_view folder = "/proc/";
constexpr std::string_view stem = "railyard-mpiio-";

constinit std::array<std::atomic<SharedFile*>, descriptor_limit> files{};
constinit thread_local const ProxyFd* being_opened = nullptr;
constinit thread_local int last_failure = MPI_SUCCESS;

SharedFile* file_behind(int descriptor) {
  return descriptor >= 0 && descriptor < descriptor_limit ? files[descriptor].load() : nullptr;
}

/// Whether `path` is a ProxyFd's name, or the side file that MPI makes for the shared file pointer.
bool is_proxy_path(const char* path) {
  const std::string_view name = path == nullptr ? "" : path;
  return name.starts_with(folder) && name.find(stem) != name.npos;
}

int open_proxy(const char* path) {
  const int descriptor = ::memfd_create("railyard-mpiio", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0 || being_opened == nullptr || being_opened->name() != path) return descriptor;
  if (descriptor >= descriptor_limit ||
      ::fcntl(descriptor, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW) != 0) {
    ::close(descriptor);
    errno = EMFILE;
    return -1;
  }
  files[descriptor] = &being_opened->file();
  return descriptor;
}

std::size_t move(SharedFile& file, const intercept::Request& request, std::uint64_t offset) {
  std::vector<std::span<char>> buffers;
  std::vector<std::string_view> pieces;
  std::size_t bytes = 0;
  for (const auto& [base, length] : request.pieces) {
    buffers.emplace_back(static_cast<char*>(base), length);
    pieces.emplace_back(static_cast<char*>(base), length);
    bytes += length;
  }
  if (request.direction == intercept::Direction::read)
    return file.read({offset, offset + bytes}, buffers);
  file.write({offset, offset + bytes}, pieces);
  return bytes;
}

}  // namespace

ProxyFd::ProxyFd(SharedFile& file)
    : file_(file), name_(std::string(folder).append(stem).append(file.token())) {
  being_opened = this;
}

ProxyFd::~ProxyFd() { being_opened = nullptr; }

int take_failure() { return std::exchange(last_failure, MPI_SUCCESS); }

}  // namespace railyard::mpiio

using namespace railyard::mpiio;

std::optional<ssize_t> railyard::intercept::serve(const Request& request) {
  SharedFile* shared = file_behind(request.descriptor);
  if (shared == nullptr) return std::nullopt;
  const off_t offset = request.offset ? *request.offset : ::lseek(request.descriptor, 0, SEEK_CUR);
  ssize_t count = 0;
  Failure failure =
      failure_of([&] { count = static_cast<ssize_t>(move(*shared, request, offset)); });
  if (failure) {
    // The file is open, so "no such file" can only be about something else.
    if (failure.error_class == MPI_ERR_NO_SUCH_FILE) failure.error_class = MPI_ERR_IO;
    if (std::exchange(last_failure, failure.error_class) == MPI_SUCCESS)
      log_stderr(failure.message);
    if (request.direction == Direction::write) shared->note_failed_write(failure.error_class);
    errno = EIO;
    return -1;
  }
  if (!request.offset) ::lseek(request.descriptor, count, SEEK_CUR);
  return count;
}

void railyard::intercept::forget(int descriptor) {
  if (file_behind(descriptor) != nullptr) files[descriptor] = nullptr;
}

extern "C" {
#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)

int open(const char* path, int flags, ...) {
  if (is_proxy_path(path)) return open_proxy(path);
  va_list arguments;
  va_start(arguments, flags);
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  return NEXT(open)(path, flags, mode);
}

int __open_2(const char* path, int flags) { return open(path, flags, 0); }

int unlink(const char* path) noexcept { return is_proxy_path(path) ? 0 : NEXT(unlink)(path); }

off_t lseek(int fd, off_t offset, int whence) noexcept {
  const SharedFile* shared = whence == SEEK_END ? file_behind(fd) : nullptr;
  if (shared == nullptr) return NEXT(lseek)(fd, offset, whence);
  if (attempt([&] { offset += static_cast<off_t>(shared->file().status().bytes); }) != 0) {
    errno = EIO;
    return -1;
  }
  return NEXT(lseek)(fd, offset, SEEK_SET);
}

[[gnu::alias("open")]] int open64(const char*, int, ...);
[[gnu::alias("__open_2")]] int __open64_2(const char*, int);
[[gnu::alias("lseek")]] off64_t lseek64(int, off64_t, int) noexcept;

// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
}
