#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/mpi.hpp"

// Shared by the AXL, SCR and MPI-IO front ends. MPI's errors are thrown as Error.
namespace railyard::mpi {

int rank_in(MPI_Comm ranks);
int size_of(MPI_Comm ranks);

/// An id for the communicator. Unlike an MPI_Comm handle, it is never reused for another one.
std::uintptr_t identity_of(MPI_Comm communicator);

/// Whether `outer` is an intracommunicator that contains every rank of `inner`.
bool covers(MPI_Comm outer, MPI_Comm inner);

// The functions below are collective. If the ranks' pieces together are more than MPI's counts can
// hold, all ranks throw, with the message `too_large`.

std::int64_t allreduce(MPI_Comm ranks, std::int64_t value, MPI_Op operation);
bool holds_for_all(MPI_Comm ranks, bool holds);
bool is_same_on_all(MPI_Comm ranks, std::int64_t value);

/// Laid out as MPI_2INT.
struct RankAndCode {
  int rank;
  int code;
};
/// The lowest rank whose code is not 0, and that code. If there is none, INT_MAX and 0.
RankAndCode first_failure(MPI_Comm ranks, int code);

/// Returns rank 0's bytes.
std::string broadcast(MPI_Comm ranks, std::string bytes);
/// Rank 0 gets every rank's bytes; the others get nothing.
std::vector<std::string> gather(MPI_Comm ranks, std::string_view bytes, const char* too_large);
/// Each rank gets its own piece of those that rank 0 gives.
std::string scatter(MPI_Comm ranks, const std::vector<std::string>& pieces, const char* too_large);

/// Where each rank's piece lies, for MPI_Gatherv and its like.
struct Layout {
  Layout(const std::vector<std::uint64_t>& sizes, const char* too_large);
  /// Collective. Each rank gives the size of its own piece.
  static Layout allgather(MPI_Comm ranks, std::uint64_t own_size, const char* too_large);

  std::vector<int> offsets;
  std::vector<int> counts;
  std::uint64_t total = 0;
};

}  // namespace railyard::mpi
