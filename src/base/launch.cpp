#include "base/launch.hpp"

#include <array>
#include <limits>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

// The names of a launcher's variables; empty where it has none.
struct Launcher {
  std::string_view rank;
  std::string_view size;
  std::string_view local_rank;
  std::string_view local_size;
  std::string_view nodes;
};

// Inner launchers come first: the children of one torchrun share a Slurm rank.
constexpr auto launchers = std::to_array<Launcher>({
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", ""},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", ""},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
     "MV2_COMM_WORLD_LOCAL_SIZE", ""},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "", "SLURM_NNODES"},
    {"FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", "", "FLUX_JOB_NNODES"},
    {"PALS_RANKID", "", "PALS_LOCAL_RANKID", "", ""},
});

std::optional<std::uint32_t> read_number(const Environment& environment,
                                         std::string_view variable) {
  const auto text = lookup(environment, variable);
  // PyTorch scripts say "not distributed" with -1.
  if (!text || *text == "-1") return std::nullopt;
  const auto number = parse_unsigned(*text);
  if (!number || *number >= std::numeric_limits<std::uint32_t>::max()) {
    fail(ErrorKind::invalid, "{} is '{}', but a launcher sets it to a whole number; unset it",
         variable, *text);
  }
  return static_cast<std::uint32_t>(*number);
}

// Fills in what `launch` does not say yet.
void add_placement(const Environment& environment, const Launcher& launcher, Launch& launch) {
  if (!launch.local_rank) launch.local_rank = read_number(environment, launcher.local_rank);
  if (!launch.nodes) launch.nodes = read_number(environment, launcher.nodes);
  const std::uint32_t neighbours = read_number(environment, launcher.local_size).value_or(0);
  const auto size = read_number(environment, launcher.size);
  if (!launch.nodes && size && neighbours > 0) {
    launch.nodes = static_cast<std::uint32_t>(divide_up(*size, neighbours));
  }
}

}  // namespace

Launch read_launch(const Environment& environment) {
  std::optional<Launch> launch;
  for (const Launcher& launcher : launchers) {
    const auto rank = read_number(environment, launcher.rank);
    if (!rank) continue;
    const auto size = read_number(environment, launcher.size);
    if (!launch) {
      if (size && *rank >= *size) {
        fail(ErrorKind::invalid, "{} is {}, but {} is only {}; correct or unset them",
             launcher.rank, *rank, launcher.size, *size);
      }
      launch = {.rank = *rank,
                .size = size.value_or(*rank + 1),
                .origin = std::string(launcher.rank),
                .size_is_guess = !size};
    }
    // Slurm, Flux and PALS set PMI's rank beside their own, but the placement may be in only one of
    // the two sets of variables.
    if (*rank == launch->rank && size.value_or(launch->size) == launch->size) {
      add_placement(environment, launcher, *launch);
    }
  }
  return launch.value_or(Launch{});
}

}  // namespace railyard
