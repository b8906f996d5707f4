// The calls that open, commit, resize and delete a file, and those that order its accesses.

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "front/mpiio/errors.hpp"
#include "front/mpiio/handles.hpp"
#include "front/mpiio/proxy_fd.hpp"

namespace railyard::mpiio {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<MPI_File, std::shared_ptr<SharedFile>> files;
};

/// Never destroyed, since a program may close its files while it exits.
Handles& handles() {
  static auto* const instance = new Handles;
  return *instance;
}

// Data sieving reads and writes back other ranks' bytes. OMPIO has no hint to disable it, only
// these variables, which it reads when it opens its first file.
[[gnu::constructor]] void turn_off_ompio_sieving() {
#ifdef OPEN_MPI
  ::setenv("OMPI_MCA_fbtl_posix_write_datasieving", "0", 1);
  ::setenv("OMPI_MCA_fbtl_posix_read_datasieving", "0", 1);
#endif
}

// Warns a program that exits without MPI_Finalize: it loses writes that a plain file would keep.
[[gnu::destructor]] void warn_of_unclosed_files() {
  // A forked child may have inherited the lock held.
  const std::unique_lock lock(handles().mutex, std::try_to_lock);
  if (!lock) return;
  for (const auto& [handle, file] : handles().files) {
    if (!file->is_writing_leader()) continue;
    log_stderr(file->location() +
               ": it was never closed, so it stays as of its last sync; call MPI_File_close");
  }
}

/// A copy of the caller's hints, with ROMIO's data sieving and deferred open turned off.
class SafeHints {
 public:
  explicit SafeHints(MPI_Info given) {
    if (given == MPI_INFO_NULL || MPI_Info_dup(given, &info_) != MPI_SUCCESS) {
      MPI_Info_create(&info_);
    }
    MPI_Info_set(info_, "romio_ds_write", "disable");
    MPI_Info_set(info_, "romio_ds_read", "disable");
    MPI_Info_set(info_, "romio_no_indep_rw", "false");
  }
  SafeHints(const SafeHints&) = delete;
  ~SafeHints() { MPI_Info_free(&info_); }

  [[nodiscard]] MPI_Info get() const { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

/// The open files, in the same order on all ranks.
std::vector<std::pair<MPI_File, std::shared_ptr<SharedFile>>> open_files() {
  const std::lock_guard lock(handles().mutex);
  std::vector<std::pair<MPI_File, std::shared_ptr<SharedFile>>> files(handles().files.begin(),
                                                                      handles().files.end());
  std::ranges::sort(files, {}, [](const auto& each) { return each.second->token(); });
  return files;
}

int close_open_files(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  int first_error = MPI_SUCCESS;
  for (auto& [handle, file] : open_files()) {
    const int error = PMPI_File_close(&handle);
    if (first_error == MPI_SUCCESS) first_error = error;
  }
  return first_error;
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, the oldest last. So this
// callback runs after HDF5's, which flushes and closes HDF5's own files.
int close_files_at_finalize() {
  int key = MPI_KEYVAL_INVALID;
  const int error = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_open_files, &key, nullptr);
  return error != MPI_SUCCESS ? error : MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

}  // namespace

std::shared_ptr<SharedFile> file_of(MPI_File handle) {
  const std::lock_guard lock(handles().mutex);
  const auto found = handles().files.find(handle);
  return found == handles().files.end() ? nullptr : found->second;
}

}  // namespace railyard::mpiio

using namespace railyard::mpiio;
using namespace railyard::places;

// NOLINTBEGIN(readability-identifier-naming)

OWN_CALL(Init, (int* count, char*** words)) {
  const int error = NEXT(PMPI_Init)(count, words);
  return error != MPI_SUCCESS ? error : close_files_at_finalize();
}

OWN_CALL(Init_thread, (int* count, char*** words, int required, int* provided)) {
  const int error = NEXT(PMPI_Init_thread)(count, words, required, provided);
  return error != MPI_SUCCESS ? error : close_files_at_finalize();
}

FILE_CALL(open, (MPI_Comm ranks, const char* name, int mode, MPI_Info info, MPI_File* handle)) {
  const auto location = location_in(name);
  if (!location || handle == nullptr) return REAL(open)(ranks, name, mode, info, handle);
  *handle = MPI_FILE_NULL;
  std::shared_ptr<SharedFile> file;
  if (const int error = run(MPI_FILE_NULL, [&] {
        file = std::make_shared<SharedFile>(ranks, std::string(*location), mode);
        return file->open();
      })) {
    return error;
  }
  const ProxyFd proxy(*file);
  const int error = REAL(open)(ranks, proxy.name().c_str(), mode, SafeHints(info).get(), handle);
  if (error != MPI_SUCCESS) return error;
  const std::lock_guard lock(handles().mutex);
  handles().files[*handle] = file;
  return MPI_SUCCESS;
}

FILE_CALL(close, (MPI_File * handle)) {
  const auto file = handle == nullptr ? nullptr : file_of(*handle);
  if (!file) return REAL(close)(handle);
  const int committing = run(*handle, [&] { return file->close(); });
  {
    const std::lock_guard lock(handles().mutex);
    handles().files.erase(*handle);
  }
  const int closing = REAL(close)(handle);
  return committing != MPI_SUCCESS ? committing : closing;
}

FILE_CALL(sync, (MPI_File handle)) {
  const auto file = file_of(handle);
  return file ? run(handle, [&] { return file->sync(); }) : REAL(sync)(handle);
}

FILE_CALL(delete, (const char* name, MPI_Info info)) {
  const auto location = location_in(name);
  if (!location) return REAL(delete)(name, info);
  const Failure failure = failure_of([&] { delete_file(find_place(*location)); });
  // Programs delete a file just in case it exists.
  if (failure && failure.error_class != MPI_ERR_NO_SUCH_FILE) railyard::log_stderr(failure.message);
  return raise(MPI_FILE_NULL, failure.error_class);
}

FILE_CALL(set_size, (MPI_File handle, MPI_Offset bytes)) {
  const auto file = file_of(handle);
  if (!file) return REAL(set_size)(handle, bytes);
  return run(handle, [&] { return file->resize(bytes, false); });
}

FILE_CALL(preallocate, (MPI_File handle, MPI_Offset bytes)) {
  const auto file = file_of(handle);
  if (!file) return REAL(preallocate)(handle, bytes);
  return run(handle, [&] { return file->resize(bytes, true); });
}

FILE_CALL(set_info, (MPI_File handle, MPI_Info info)) {
  return REAL(set_info)(handle, file_of(handle) ? SafeHints(info).get() : info);
}

FILE_CALL(set_view, (MPI_File handle, MPI_Offset start, MPI_Datatype element, MPI_Datatype layout,
                     const char* representation, MPI_Info info)) {
  return REAL(set_view)(handle, start, element, layout, representation,
                        file_of(handle) ? SafeHints(info).get() : info);
}

FILE_CALL(set_atomicity, (MPI_File handle, int atomic)) {
  const auto file = file_of(handle);
  if (!file || atomic == 0 || file->is_alone()) return REAL(set_atomicity)(handle, atomic);
  return run(handle, [&]() -> int {
    throw MpiError(MPI_ERR_UNSUPPORTED_OPERATION, file->location(),
                   "atomic mode is not supported among several ranks",
                   "call MPI_Barrier or MPI_File_sync between a write and another rank's access");
  });
}

OWN_CALL(Barrier, (MPI_Comm ranks)) {
  if (const int error = NEXT(PMPI_Barrier)(ranks)) return error;
  // A file's failure does not fail the barrier. The file's next sync returns it.
  for (const auto& each : open_files()) attempt([&] { each.second->pass_barrier(ranks); });
  return MPI_SUCCESS;
}

OWN_CALL(Scatterv, (const void* parts, const int* counts, const int* starts, MPI_Datatype part_type,
                    void* own, int own_count, MPI_Datatype own_type, int root, MPI_Comm ranks)) {
  const int error =
      NEXT(PMPI_Scatterv)(parts, counts, starts, part_type, own, own_count, own_type, root, ranks);
  if (error != MPI_SUCCESS) return error;
  for (const auto& each : open_files()) attempt([&] { each.second->note_scattering(ranks); });
  return MPI_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)
