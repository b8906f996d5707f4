#pragma once

#include <string>
#include <vector>

#include "../context.hpp"
#include "base/config.hpp"
#include "models.hpp"

// What `railyard bench` does, apart from its flags and its output.
namespace railyard::cli::bench {

/// Writes this rank's share of the files. They pass through a folder below `staging`.
Summary generate(const Dataset& dataset, const std::string& store, const std::string& staging,
                 const Launch& launch, const Context& context);

struct Training {
  Dataset dataset;
  const Workload& workload;
  std::string store;
  std::uint64_t accelerators = 1;  ///< Of this rank.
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

/// Adds amounts and shares.
void add_to(Progress& sum, const Progress& more);

}  // namespace railyard::cli::bench
