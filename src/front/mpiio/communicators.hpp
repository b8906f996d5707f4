#pragma once

#include <mpi.h>

#include <cstdint>

namespace railyard::mpiio {

/// An id for the communicator. Unlike an MPI_Comm handle, it is never reused for another one.
std::uintptr_t identity_of(MPI_Comm communicator);

/// Whether `outer` is an intracommunicator that contains every rank of `inner`.
bool covers(MPI_Comm outer, MPI_Comm inner);

}  // namespace railyard::mpiio
