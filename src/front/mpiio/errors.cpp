#include "front/mpiio/errors.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "railyard/file_system.hpp"
#include "railyard/text.hpp"

namespace railyard::mpiio {
namespace {

int class_of(const Error& error) {
  switch (errno_of(error)) {
    case ENOENT:
      return MPI_ERR_NO_SUCH_FILE;
    case EEXIST:
      return MPI_ERR_FILE_EXISTS;
    case EACCES:
    case EPERM:
      return MPI_ERR_ACCESS;
    case EROFS:
      return MPI_ERR_READ_ONLY;
    case ENOSPC:
      return MPI_ERR_NO_SPACE;
    case EDQUOT:
      return MPI_ERR_QUOTA;
    case EISDIR:
    case ENOTDIR:
    case ELOOP:
    case ENAMETOOLONG:
      return MPI_ERR_BAD_FILE;
    default:
      return MPI_ERR_IO;
  }
}

}  // namespace

MpiError::MpiError(int error_class, std::string_view location, std::string_view cause,
                   std::string_view advice)
    : Error(ErrorKind::invalid, fmt::format("{}: {}; {}", printable(location), cause, advice)),
      error_class_(error_class) {}

Failure failure_of(const std::function<void()>& work) {
  try {
    work();
    return {};
  } catch (const MpiError& error) {
    return {error.error_class(), error.what()};
  } catch (const Error& error) {
    return {class_of(error), error.what()};
  } catch (const std::exception& error) {
    return {MPI_ERR_IO, error.what()};
  }
}

int attempt(const std::function<void()>& work) {
  const Failure failure = failure_of(work);
  if (failure) log_stderr(failure.message);
  return failure.error_class;
}

int raise(MPI_File handle, int error_class) {
  if (error_class == MPI_SUCCESS) return error_class;
#ifdef OPEN_MPI
  // Open MPI has no way to call the error handler of MPI_FILE_NULL.
  if (handle == MPI_FILE_NULL) {
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_File_get_errhandler(handle, &handler);
    if (handler == MPI_ERRORS_ARE_FATAL) MPI_Abort(MPI_COMM_WORLD, error_class);
    MPI_Errhandler_free(&handler);
    return error_class;
  }
#endif
  MPI_File_call_errhandler(handle, error_class);
  return error_class;
}

}  // namespace railyard::mpiio
