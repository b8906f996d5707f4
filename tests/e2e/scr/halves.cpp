// The even and the odd ranks are each a job of their own, with Railyard's own API and defaults.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <railyard/checkpoint.hpp>
#include <railyard/mpi.hpp>

int main() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  const auto group = std::make_shared<railyard::MpiGroup>(half);
  MPI_Comm_free(&half);

  railyard::CheckpointOptions options;
  options.prefix = "half-" + std::to_string(rank % 2);
  options.levels[0].cache = std::getenv("SCR_CACHE_BASE");
  railyard::Checkpointer job(options, group);
  const std::string file = options.prefix + "/state-" + std::to_string(group->rank());

  if (job.have_restart()) {
    job.start_restart();
    std::string state;
    std::ifstream(job.route(file)) >> state;
    std::cout << options.prefix + " had " + state + "\n";
    job.complete_restart();
  }
  job.start_output();
  std::ofstream(job.route(file)) << 100 + rank;
  job.complete_output();
  job.finish();

  // Both objects outlive MPI, and then refuse to use it.
  MPI_Finalize();
  try {
    group->exchange({}, {});
  } catch (const railyard::Error& error) {
    return error.kind() == railyard::ErrorKind::invalid ? 0 : 1;
  }
  return 1;
}
