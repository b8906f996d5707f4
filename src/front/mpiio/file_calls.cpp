// The MPI-IO calls that move no data.

#include "front/mpiio/errors.hpp"
#include "front/mpiio/handles.hpp"

namespace railyard::mpiio {
namespace {

int close_file(MPI_File* handle, bool is_finalizing) {
  const auto file = handle == nullptr ? nullptr : file_of(*handle);
  const auto ordering = Ordering::by(file, true);
  if (!file) return REAL(close)(handle);
  const int committing = run(*handle, [&] { return file->close(is_finalizing); });
  const int closing = close_handle(handle);
  return committing != MPI_SUCCESS ? committing : closing;
}

int close_open_files(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  int first_error = MPI_SUCCESS;
  const auto files = open_files();
  for (auto [handle, file] : *files) {
    const int error = close_file(&handle, true);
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

bool is_below_mount_on_all(MPI_Comm ranks, const char* name) {
  int joins_two_groups = 1;
  if (ranks != MPI_COMM_NULL) MpiGroup::check(MPI_Comm_test_inter(ranks, &joins_two_groups));
  return joins_two_groups == 0 &&
         mpi::holds_for_all(ranks, name != nullptr && is_below_mount(name));
}

/// Stores the result of a call where the program wants it.
template <class T>
int give(T* output, const auto& value) {
  if (output == nullptr) return MPI_ERR_ARG;
  *output = value;
  return MPI_SUCCESS;
}

}  // namespace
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
  if (handle == nullptr) return REAL(open)(ranks, name, mode, info, handle);
  *handle = MPI_FILE_NULL;
  const Ordering ordering(ranks);
  const auto location = location_in(name);
  std::shared_ptr<SharedFile> file;
  if (const int error = run(MPI_FILE_NULL, [&] {
        if (!location && !is_below_mount_on_all(ranks, name)) return MPI_SUCCESS;
        file = std::make_shared<SharedFile>(ranks, std::string(location.value_or(name)), mode);
        const int failure = location ? file->open() : file->open_in_mount();
        const auto others = open_files();
        for (const Handle& other : *others) {
          if (!file->is_connected() || file->try_to_join(other.file)) break;
        }
        return failure;
      })) {
    return error;
  }
  if (file && file->is_connected()) return add_handle(std::move(file), info, handle);
  if (file) mode &= ~MPI_MODE_EXCL;
  file.reset();
  return REAL(open)(ranks, name, mode, info, handle);
}

FILE_CALL(close, (MPI_File * handle)) { return close_file(handle, false); }

FILE_CALL(sync, (MPI_File handle)) {
  const auto file = file_of(handle);
  const auto ordering = Ordering::by(file, true);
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

FILE_CALL(set_view, (MPI_File handle, MPI_Offset start, MPI_Datatype etype, MPI_Datatype filetype,
                     const char* representation, MPI_Info info)) {
  const auto file = file_of(handle);
  const auto ordering = Ordering::by(file);
  if (!file) return REAL(set_view)(handle, start, etype, filetype, representation, info);
  {
    // MPI checks the representation, and keeps it and the hints.
    const Inside inside;
    if (const int error = REAL(set_view)(handle, 0, MPI_BYTE, MPI_BYTE, representation, info))
      return error;
  }
  return run(handle, [&] { return file->set_view(start, etype, filetype, representation); });
}

// clang-format off
ON_FILE(get_view,
        (MPI_Offset* start, MPI_Datatype* etype, MPI_Datatype* filetype, char* representation),
        (start, etype, filetype, representation),
        file->view().describe(start, etype, filetype, representation); return MPI_SUCCESS)
ON_FILE_IN_ORDER(set_size, (MPI_Offset bytes), (bytes), return file->resize(bytes, false))
ON_FILE_IN_ORDER(preallocate, (MPI_Offset bytes), (bytes), return file->resize(bytes, true))
ON_FILE(get_size, (MPI_Offset* bytes), (bytes), return give(bytes, file->size()))
ON_FILE(get_amode, (int* mode), (mode), return give(mode, file->access_mode()))
ON_FILE(get_group, (MPI_Group* group), (group), return MPI_Comm_group(file->communicator(), group))
ON_FILE_IN_ORDER(set_atomicity, (int atomic), (atomic), return file->set_atomic(atomic != 0))
ON_FILE(get_atomicity, (int* atomic), (atomic), return give(atomic, file->is_atomic()))
ON_FILE(seek, (MPI_Offset offset, int whence), (offset, whence),
        file->seek(offset, whence); return MPI_SUCCESS)
ON_FILE_IN_ORDER(seek_shared, (MPI_Offset offset, int whence), (offset, whence),
        return file->seek_shared(offset, whence))
ON_FILE(get_position, (MPI_Offset* offset), (offset), return give(offset, file->position()))
ON_FILE(get_position_shared, (MPI_Offset* offset), (offset),
        return give(offset, file->shared_position()))
ON_FILE(get_byte_offset, (MPI_Offset offset, MPI_Offset* bytes), (offset, bytes),
        return give(bytes, file->view().byte_offset_of(offset)))
// clang-format on

// NOLINTEND(readability-identifier-naming)
