#pragma once

#include <mpi.h>

#include <cstdint>

namespace railyard::mpiio {

/// Unlike the handle, it is never used again for another communicator.
std::uintptr_t identity_of(MPI_Comm communicator);

/// Whether the first is one group, which holds every rank of the second.
bool covers(MPI_Comm outer, MPI_Comm inner);

}  // namespace railyard::mpiio
