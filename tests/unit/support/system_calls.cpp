#include "support/system_calls.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>

namespace railyard {
namespace {

std::atomic<SystemCalls*> watcher = nullptr;

std::string path_of(int descriptor, const char* name) {
  std::error_code unknown;
  const auto path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), unknown);
  return name == nullptr ? path : path / name;
}

bool refused(const char* call, int descriptor, const char* name = nullptr, int new_folder = -1,
             const char* new_name = nullptr) {
  SystemCalls* const current = watcher;
  if (current == nullptr) return false;
  const int before = errno;
  const SystemCalls::Call described{call, path_of(descriptor, name),
                                    new_name == nullptr ? "" : path_of(new_folder, new_name)};
  errno = before;
  return current->should_fail(described);
}

void set_type(struct statfs& status, const std::string& path) {
  const SystemCalls* const current = watcher;
  if (const auto type = current == nullptr ? std::nullopt : current->file_system_type_of(path))
    status.f_type = *type;
}

template <class Function>
Function* next(Function& /*own*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

SystemCalls::SystemCalls(std::string root, FaultHook fault_hook,
                         std::optional<std::uint32_t> file_system_type)
    : root_(std::move(root)),
      fault_hook_(std::move(fault_hook)),
      file_system_type_(file_system_type) {
  watcher = this;
}

SystemCalls::~SystemCalls() { watcher = nullptr; }

std::vector<SystemCalls::Call> SystemCalls::calls() const {
  const std::lock_guard lock(mutex_);
  return calls_;
}

bool SystemCalls::should_fail(const Call& call) {
  if (!call.path.starts_with(root_)) return false;
  const std::lock_guard lock(mutex_);
  const int code = fault_hook_ ? fault_hook_(call) : 0;
  if (code == 0) {
    calls_.push_back(call);
  } else {
    errno = code;
  }
  return code != 0;
}

std::optional<std::uint32_t> SystemCalls::file_system_type_of(const std::string& path) const {
  return path.starts_with(root_) ? file_system_type_ : std::nullopt;
}

}  // namespace railyard

using railyard::next;
using railyard::refused;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  static auto* const real = next(pwrite, "pwrite");
  return refused("pwrite", file) ? -1 : real(file, bytes, count, offset);
}

int fsync(int file) {
  static auto* const real = next(fsync, "fsync");
  return railyard::watcher == nullptr ? real(file) : -static_cast<int>(refused("fsync", file));
}

int sync_file_range(int file, off64_t offset, off64_t count, unsigned flags) {
  static auto* const real = next(sync_file_range, "sync_file_range");
  return refused("sync_file_range", file) ? -1 : real(file, offset, count, flags);
}

int syncfs(int file) noexcept {
  static auto* const real = next(syncfs, "syncfs");
  return railyard::watcher == nullptr ? real(file) : -static_cast<int>(refused("syncfs", file));
}

// As in the kernel, a close() that fails still closes the descriptor.
int close(int file) {
  static auto* const real = next(close, "close");
  const bool fails = railyard::watcher != nullptr &&
                     (::fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY && refused("close", file);
  const int status = real(file);
  return fails ? -1 : status;
}

int renameat(int folder, const char* name, int new_folder, const char* new_name) noexcept {
  static auto* const real = next(renameat, "renameat");
  if (refused("renameat", folder, name, new_folder, new_name)) return -1;
  return real(folder, name, new_folder, new_name);
}

int mkdirat(int folder, const char* name, mode_t mode) noexcept {
  static auto* const real = next(mkdirat, "mkdirat");
  return refused("mkdirat", folder, name) ? -1 : real(folder, name, mode);
}

off_t lseek(int file, off_t offset, int whence) noexcept {
  static auto* const real = next(lseek, "lseek");
  return whence == SEEK_DATA && refused("lseek", file) ? -1 : real(file, offset, whence);
}

int statfs(const char* path, struct statfs* status) noexcept {
  static auto* const real = next(statfs, "statfs");
  if (real(path, status) != 0) return -1;
  railyard::set_type(*status, path);
  return 0;
}

int fstatfs(int file, struct statfs* status) noexcept {
  static auto* const real = next(fstatfs, "fstatfs");
  if (real(file, status) != 0) return -1;
  if (railyard::watcher != nullptr) railyard::set_type(*status, railyard::path_of(file, nullptr));
  return 0;
}

dirent* readdir(DIR* folder) {
  static auto* const real = next(readdir, "readdir");
  return refused("readdir", ::dirfd(folder)) ? nullptr : real(folder);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
