#include "front/mpiio/handles.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "front/mpiio/errors.hpp"

namespace railyard::mpiio {
namespace {

struct Table {
  std::mutex mutex;
  /// Replaced whole, so that a call can go through it with no lock.
  std::shared_ptr<const std::vector<Handle>> files = std::make_shared<std::vector<Handle>>();
  /// Held for a collective call on MPI_COMM_SELF, of which threads may make only one at a time.
  std::mutex opening;
};

/// Never destroyed, since a program may close its files while it exits.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

constinit std::atomic<bool> has_writers = false;

void change_table(const std::function<void(std::vector<Handle>&)>& change) {
  const std::lock_guard lock(table().mutex);
  std::vector<Handle> files = *table().files;
  change(files);
  std::ranges::sort(files, {}, [](const Handle& each) { return each.file->token(); });
  has_writers =
      std::ranges::any_of(files, [](const Handle& each) { return each.file->has_other_writers(); });
  table().files = std::make_shared<std::vector<Handle>>(std::move(files));
}

// Warns a program that exits without MPI_Finalize: it loses writes that a plain file would keep.
[[gnu::destructor]] void warn_of_unclosed_files() {
  // A forked child may have inherited the lock held.
  const std::unique_lock lock(table().mutex, std::try_to_lock);
  if (!lock) return;
  for (const auto& [handle, file] : *table().files) {
    if (!file->is_writing_leader()) continue;
    log_stderr(file->location() +
               ": it was never closed, so it stays as of its last sync; call MPI_File_close");
  }
}

int open_empty_file(MPI_Info hints, MPI_File* handle) {
  // In /proc, MPI cannot make the hidden files that it keeps beside an open file.
  const int empty = ::memfd_create("railyard-mpiio", MFD_CLOEXEC);
  if (empty < 0) return raise(MPI_FILE_NULL, MPI_ERR_IO);
  const std::lock_guard lock(table().opening);
  const int error = REAL(open)(MPI_COMM_SELF, fmt::format("/proc/self/fd/{}", empty).c_str(),
                               MPI_MODE_RDONLY, hints, handle);
  ::close(empty);
  return error;
}

}  // namespace

std::shared_ptr<const std::vector<Handle>> open_files() {
  const std::lock_guard lock(table().mutex);
  return table().files;
}

Ordering::Ordering(MPI_Comm collective, const SharedFile* except) {
  if (!has_writers || Inside::is_active()) return;
  inside_.emplace();
  const auto files = open_files();
  for (const Handle& each : *files) {
    if (!each.file->has_other_writers() || each.file.get() == except) continue;
    // A failure is the file's, whose next call returns it, and not the message's.
    bool acquires = true;
    attempt([&] { acquires = each.file->release(collective); });
    if (acquires) to_acquire_ = files;
  }
}

Ordering::~Ordering() {
  if (!to_acquire_) return;
  for (const Handle& each : *to_acquire_) each.file->acquire();
}

std::shared_ptr<SharedFile> file_of(MPI_File handle) {
  const auto files = open_files();
  const auto found = std::ranges::find(*files, handle, &Handle::handle);
  return found == files->end() ? nullptr : found->file;
}

int add_handle(std::shared_ptr<SharedFile> file, MPI_Info hints, MPI_File* handle) {
  const Inside inside;
  const int error = open_empty_file(hints, handle);
  if (mpi::holds_for_all(file->communicator(), error == MPI_SUCCESS)) {
    change_table([&](std::vector<Handle>& files) { files.push_back({*handle, std::move(file)}); });
    return MPI_SUCCESS;
  }
  if (error != MPI_SUCCESS) return error;
  REAL(close)(handle);
  return raise(MPI_FILE_NULL, MPI_ERR_IO);
}

int close_handle(MPI_File* handle) {
  const Inside inside;
  change_table([&](std::vector<Handle>& files) {
    std::erase_if(files, [&](const Handle& each) { return each.handle == *handle; });
  });
  return REAL(close)(handle);
}

int run(MPI_File handle, const std::function<int()>& step) {
  int result = MPI_SUCCESS;
  const int failure = attempt([&] {
    const Inside inside;
    result = step();
  });
  return raise(handle, failure != MPI_SUCCESS ? failure : result);
}

}  // namespace railyard::mpiio
