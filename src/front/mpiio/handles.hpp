#pragma once

#include <mpi.h>

#include <memory>

#include "front/intercept/next.hpp"
#include "front/mpiio/shared_file.hpp"

namespace railyard::mpiio {

/// The SharedFile behind an MPI handle. Null for a file that is not in a container.
std::shared_ptr<SharedFile> file_of(MPI_File handle);

}  // namespace railyard::mpiio

/// Starts the definition of MPI_NAME. Also defines PMPI_NAME, which is the name that Fortran's
/// bindings and profilers call.
#define OWN_CALL(name, parameters)                                                                \
  extern "C" [[gnu::visibility("default"), gnu::alias("PMPI_" #name)]] int MPI_##name parameters; \
  extern "C" [[gnu::visibility("default")]] int PMPI_##name parameters

#define FILE_CALL(name, parameters) OWN_CALL(File_##name, parameters)

/// The MPI library's own implementation of MPI_File_NAME.
#define REAL(name) NEXT(PMPI_File_##name)
