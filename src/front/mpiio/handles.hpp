#pragma once

#include <mpi.h>

#include <functional>
#include <memory>
#include <vector>

#include "front/intercept/next.hpp"
#include "front/mpiio/shared_file.hpp"

namespace railyard::mpiio {

struct Handle {
  MPI_File handle = MPI_FILE_NULL;
  std::shared_ptr<SharedFile> file;
};

/// The files in containers that are open, in the same order on all ranks.
std::shared_ptr<const std::vector<Handle>> open_files();
/// Whether open_files() has any that other ranks may write. Takes no lock.
bool has_shared_writers();
/// The SharedFile behind an MPI handle. Null for a file that is not in a container.
std::shared_ptr<SharedFile> file_of(MPI_File handle);

/// Gives the file a handle. That is a real one, of an empty file that this process alone has open,
/// so that MPI keeps its error handler, its hints and its Fortran number.
int add_handle(std::shared_ptr<SharedFile> file, MPI_Info hints, MPI_File* handle);
int close_handle(MPI_File* handle);

/// While one exists, this thread's MPI calls are this library's or MPI's own, not the program's.
class Inside {
 public:
  Inside() { ++depth; }
  Inside(const Inside&) = delete;
  ~Inside() { --depth; }

  static bool is_active() { return depth > 0; }

 private:
  static inline thread_local int depth = 0;
};

/// Runs `step`, and passes the error class that it returns to the error handler of `handle`. An
/// exception from `step` is printed, and passed on as its error class.
int run(MPI_File handle, const std::function<int()>& step);

}  // namespace railyard::mpiio

/// Starts the definition of MPI_NAME. Also defines PMPI_NAME, which is the name that Fortran's
/// bindings and profilers call.
#define OWN_CALL(name, parameters)                                                                \
  extern "C" [[gnu::visibility("default"), gnu::alias("PMPI_" #name)]] int MPI_##name parameters; \
  extern "C" [[gnu::visibility("default")]] int PMPI_##name parameters

#define FILE_CALL(name, parameters) OWN_CALL(File_##name, parameters)

/// The MPI library's own implementation of MPI_File_NAME.
#define REAL(name) NEXT(PMPI_File_##name)

#define LIST(...) __VA_ARGS__

/// Defines a call whose first parameter is a file. For one in a container it runs the statements,
/// which have `file`, and may throw or return an error class.
#define ON_FILE(name, parameters, arguments, ...)                       \
  FILE_CALL(name, (MPI_File handle, LIST parameters)) {                 \
    const auto file = railyard::mpiio::file_of(handle);                 \
    if (!file) return REAL(name)(handle, LIST arguments);               \
    return railyard::mpiio::run(handle, [&]() -> int { __VA_ARGS__; }); \
  }
