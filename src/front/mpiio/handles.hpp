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

/// Lasts for one call of the program's that communicates, and orders the accesses to all shared
/// files before and after it.
class Ordering {
 public:
  /// `collective` is the communicator of a blocking collective call, and else MPI_COMM_NULL. The
  /// call does the ordering of `except` by itself.
  explicit Ordering(MPI_Comm collective, const SharedFile* except = nullptr);
  /// For a collective call on a file, which is null if it is not in a container.
  static Ordering by(const std::shared_ptr<SharedFile>& file, bool is_left_out = false) {
    return Ordering(file ? file->communicator() : MPI_COMM_NULL,
                    is_left_out ? file.get() : nullptr);
  }
  Ordering(const Ordering&) = delete;
  ~Ordering();

 private:
  std::optional<Inside> inside_;
  std::shared_ptr<const std::vector<Handle>> to_acquire_;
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

#define ON_FILE_AFTER(preamble, name, parameters, arguments, ...)       \
  FILE_CALL(name, (MPI_File handle, LIST parameters)) {                 \
    const auto file = railyard::mpiio::file_of(handle);                 \
    preamble;                                                           \
    if (!file) return REAL(name)(handle, LIST arguments);               \
    return railyard::mpiio::run(handle, [&]() -> int { __VA_ARGS__; }); \
  }

/// Defines a call whose first parameter is a file. For one in a container it runs the statements,
/// which have `file`, and may throw or return an error class.
#define ON_FILE(...) ON_FILE_AFTER(, __VA_ARGS__)
/// The same for a call in which the ranks meet.
#define ON_FILE_IN_ORDER(...) \
  ON_FILE_AFTER(const auto ordering = railyard::mpiio::Ordering::by(file), __VA_ARGS__)
