#include "front/scr/world.hpp"

#include <fmt/core.h>

#include <optional>

namespace railyard::scr {
namespace {

// If MPI is not running, every process counts as rank 0.
bool is_first_rank() {
  int rank = 0;
  if (MpiGroup::mpi_is_running()) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank == 0;
}

}  // namespace

int attempt_on_all(const mpi::Step& step) noexcept { return mpi::attempt(step, is_first_rank); }

void agree(const MpiGroup& world, const mpi::Step& step) {
  std::optional<std::string> cause;
  try {
    step();
  } catch (const mpi::ReportedError&) {
    throw;
  } catch (const std::exception& error) {
    cause = error.what();
  }
  const auto [reporter, code] = mpi::first_failure(world.communicator(), cause ? 1 : 0);
  if (code == 0) return;
  if (cause && reporter == static_cast<int>(world.rank())) {
    log_stderr(reporter == 0 ? *cause : fmt::format("rank {}: {}", reporter, *cause));
  }
  throw mpi::ReportedError();
}

}  // namespace railyard::scr
