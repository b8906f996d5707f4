#pragma once

#include "front/mpi/communicator.hpp"
#include "front/mpi/reporting.hpp"

// Error handling that makes all ranks of MPI_COMM_WORLD fail together, with one message.
namespace railyard::scr {

/// Like mpi::attempt(), for a call that all ranks make: only rank 0 prints an error that was thrown
/// outside agree().
int attempt_on_all(const mpi::Step& step) noexcept;

/// Collective. If the step throws on any rank, the lowest such rank prints the error, and all ranks
/// throw mpi::ReportedError.
void agree(const MpiGroup& world, const mpi::Step& step);

}  // namespace railyard::scr
