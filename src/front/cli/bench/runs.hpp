#pragma once

#include <string>
#include <vector>

#include "../context.hpp"
#include "base/config.hpp"
#include "models.hpp"

// The runs of `railyard bench`, without flag parsing or output.
namespace railyard::cli::bench {

/// Writes this rank's share of the dataset to `store`, through a temporary folder in `staging`.
Summary generate(const Dataset& dataset, const std::string& store, const std::string& staging,
                 const Launch& launch, const Context& context);

struct Training {
  Dataset dataset;
  const Workload& workload;
  std::string store;
  std::uint64_t accelerators = 1;  ///< How many this rank emulates.
  std::uint64_t epochs = 1;
  Launch launch;
};

struct TrainingResult {
  std::string strategy;
  double utilization = 0;
  std::vector<double> epoch_utilizations;
  Progress totals;
  double seconds = 0;
  std::vector<double> latencies;  ///< Of each sample, in seconds, sorted.
};

TrainingResult train(const Training& training, const Settings& settings, const Context& context);

struct Checkpointing {
  const CheckpointModel& model;
  std::string container;
  std::string staging;
  double scale = 1;
  std::uint64_t count = 1;
  Launch launch;
};

struct CheckpointResult {
  std::uint64_t bytes = 0;  ///< Of one checkpoint, over all ranks.
  std::vector<Summary> saves;
  std::vector<Summary> loads;
};

CheckpointResult checkpoint(const Checkpointing& plan, const Context& context);

/// Adds the file and byte counts of `more` to `sum`, also for each rail and endpoint.
void add_to(Progress& sum, const Progress& more);

}  // namespace railyard::cli::bench
