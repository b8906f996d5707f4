#pragma once

#include <mpi.h>

#include <memory>

#include "front/intercept/next.hpp"
#include "front/mpiio/shared_file.hpp"

namespace railyard::mpiio {

/// Null for a file that is not in a container.
std::shared_ptr<SharedFile> file_of(MPI_File handle);

}  // namespace railyard::mpiio

/// Starts the definition of MPI_File_NAME. It has the profiling name too, as that is the one which
/// Fortran's bindings and profilers call.
#define FILE_CALL(name, parameters)                                             \
  extern "C" [[gnu::visibility("default"),                                      \
               gnu::alias("PMPI_File_" #name)]] int MPI_File_##name parameters; \
  extern "C" [[gnu::visibility("default")]] int PMPI_File_##name parameters

/// MPI's own.
#define REAL(name) NEXT(PMPI_File_##name)
