// The calls that open, commit, resize and delete a file.

#include <cstdlib>
#include <map>
#include <mutex>

#include "front/mpiio/errors.hpp"
#include "front/mpiio/handles.hpp"
#include "front/mpiio/names.hpp"
#include "front/mpiio/placeholder.hpp"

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

// Data sieving writes back bytes that a rank did not change, over those of other ranks. OMPIO takes
// no hint for it, only this variable, which it reads when it opens its first file.
[[gnu::constructor]] void turn_off_ompio_sieving() {
#ifdef OPEN_MPI
  ::setenv("OMPI_MCA_fbtl_posix_write_datasieving", "0", 1);
#endif
}

/// The caller's hints, but for ROMIO's sieving and its late opening.
class SafeHints {
 public:
  explicit SafeHints(MPI_Info given) {
    if (given == MPI_INFO_NULL || MPI_Info_dup(given, &info_) != MPI_SUCCESS) {
      MPI_Info_create(&info_);
    }
    MPI_Info_set(info_, "romio_ds_write", "disable");
    MPI_Info_set(info_, "romio_no_indep_rw", "false");
  }
  SafeHints(const SafeHints&) = delete;
  ~SafeHints() { MPI_Info_free(&info_); }

  [[nodiscard]] MPI_Info get() const { return info_; }

 private:
  MPI_Info info_ = MPI_INFO_NULL;
};

/// For a step that returns an error class, and throws if MPI itself fails.
int run(MPI_File handle, const std::function<int()>& step) {
  int result = MPI_SUCCESS;
  const int failure = attempt([&] { result = step(); });
  return raise(handle, failure != MPI_SUCCESS ? failure : result);
}

}  // namespace

std::shared_ptr<SharedFile> file_of(MPI_File handle) {
  const std::lock_guard lock(handles().mutex);
  const auto found = handles().files.find(handle);
  return found == handles().files.end() ? nullptr : found->second;
}

}  // namespace railyard::mpiio

using namespace railyard::mpiio;

// NOLINTBEGIN(readability-identifier-naming)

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
  const Placeholder placeholder(*file);
  const int error =
      REAL(open)(ranks, placeholder.name().c_str(), mode, SafeHints(info).get(), handle);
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
  const Failure failure = failure_of([&] { delete_file(*location); });
  // Programs delete a file just in case it exists.
  if (failure && failure.error_class != MPI_ERR_NO_SUCH_FILE) tell(failure.message);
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
    throw Refusal(MPI_ERR_UNSUPPORTED_OPERATION, file->location(),
                  "atomic mode is not supported among several ranks",
                  "call MPI_File_sync between a write and another rank's access");
  });
}

// NOLINTEND(readability-identifier-naming)
