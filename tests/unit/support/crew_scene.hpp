#pragma once

#include <deque>

#include "support/scene.hpp"

namespace railyard {

/// The workers of one launch, in a simulation.
struct SimulatedCrew {
  using Job = std::function<void(Worker&, const WorkerSetup&)>;

  /// Two ranks on each node.
  SimulatedCrew(Simulation& in, std::uint32_t size,
                const std::function<Store&(std::uint32_t)>& from,
                const std::function<Store&(std::uint32_t)>& to)
      : simulation(in) {
    for (std::uint32_t rank = 0; rank < size; ++rank) {
      workers.emplace_back(simulation, from(rank), to(rank));
      setups.push_back({rank, size, "node" + std::to_string(rank / 2), 10s});
    }
    ids.resize(size);
  }

  SimulatedCrew(Simulation& in, std::uint32_t size, Store& from, Store& to)
      : SimulatedCrew(
            in, size, [&](auto) -> Store& { return from; }, [&](auto) -> Store& { return to; }) {}

  void start(std::uint32_t rank, const Job& job, Duration delay) {
    ids[rank] = simulation.spawn(
        [this, rank, job] { workers[rank].attempt([&] { job(workers[rank], setups[rank]); }); },
        delay);
  }

  /// Starts all ranks except the `absent` ones, within 30 ms of each other.
  void start(const Job& job, const std::set<std::uint32_t>& absent = {}) {
    for (std::uint32_t rank = 0; rank < workers.size(); ++rank) {
      if (!absent.contains(rank)) start(rank, job, 1ms * (simulation.random() % 30));
    }
  }

  void run(const Job& job, const std::set<std::uint32_t>& absent = {}) {
    start(job, absent);
    simulation.run();
  }

  /// The error messages of the workers that were not killed.
  [[nodiscard]] std::string error_messages() const {
    std::string all;
    for (const Worker& worker : workers) {
      if (!worker.outcome.killed) all += worker.outcome.message;
    }
    return all;
  }

  [[nodiscard]] std::uint64_t moved_bytes() const {
    std::uint64_t bytes = 0;
    for (const Worker& worker : workers) bytes += worker.counters.moved_bytes;
    return bytes;
  }

  Simulation& simulation;
  std::deque<Worker> workers;
  std::vector<WorkerSetup> setups;
  std::vector<Simulation::WorkerId> ids;
};

inline SimulatedCrew::Job saving(const SaveRequest& request, bool node_local = false) {
  return [=](Worker& worker, const WorkerSetup& setup) {
    save_with_crew(worker.source, worker.destination, request, setup, node_local, worker.context);
  };
}

}  // namespace railyard
