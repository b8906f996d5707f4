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

std::uint32_t min_over_ranks(const MpiGroup& world, std::uint32_t value) {
  MpiGroup::check(
      MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT32_T, MPI_MIN, world.communicator()));
  return value;
}

}  // namespace

bool attempt(Reporter reporter, const Step& step) noexcept {
  try {
    step();
    return true;
  } catch (const ReportedError&) {
    return false;
  } catch (const std::exception& error) {
    if (reporter == Reporter::this_rank || is_first_rank()) log_stderr(error.what());
    return false;
  }
}

void agree(const MpiGroup& world, const Step& step) {
  std::optional<std::string> cause;
  try {
    step();
  } catch (const ReportedError&) {
    throw;
  } catch (const std::exception& error) {
    cause = error.what();
  }
  const std::uint32_t reporter = min_over_ranks(world, cause ? world.rank() : world.size());
  if (reporter == world.size()) return;
  if (cause && reporter == world.rank()) {
    log_stderr(reporter == 0 ? *cause : fmt::format("rank {}: {}", reporter, *cause));
  }
  throw ReportedError();
}

bool holds_for_all(const MpiGroup& world, bool holds) {
  return min_over_ranks(world, holds ? 1 : 0) == 1;
}

std::string broadcast(const MpiGroup& world, std::string text) {
  int size = static_cast<int>(text.size());
  MpiGroup::check(MPI_Bcast(&size, 1, MPI_INT, 0, world.communicator()));
  text.resize(size);
  MpiGroup::check(MPI_Bcast(text.data(), size, MPI_CHAR, 0, world.communicator()));
  return text;
}

}  // namespace railyard::scr
