#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// MLPerf Storage's workloads, by the figures of its own configuration files.
namespace railyard::cli::bench {

struct TrainingModel {
  std::string_view name;
  std::string_view extension;
  double mean_bytes = 0;
  double deviation_bytes = 0;
  double pass_mark = 0;
};

/// One model on one kind of accelerator.
struct Workload {
  std::string_view model;
  std::string_view accelerator;
  std::uint64_t batch = 0;
  double step_seconds = 0;
};

struct CheckpointModel {
  std::string_view name;
  double bytes = 0;
  std::uint32_t ranks = 0;
};

// For an unknown name, these lookups throw ErrorKind::invalid and list the valid names.
const TrainingModel& training_model(std::string_view name);
/// If `accelerator` is empty, returns the model's workload on its fastest accelerator.
const Workload& workload_of(const TrainingModel& model, std::string_view accelerator);
const CheckpointModel& checkpoint_model(std::string_view name);

/// The names and sizes of a synthetic dataset. Each file holds one sample.
struct Dataset {
  const TrainingModel& model;
  std::uint64_t files = 0;
  std::uint64_t subfolders = 0;

  [[nodiscard]] std::string name_of(std::uint64_t file) const;
  [[nodiscard]] std::uint64_t bytes_of(std::uint64_t file) const;
  /// The number of the file at `position` in an epoch's shuffled order.
  [[nodiscard]] std::uint64_t shuffled(std::uint64_t position, std::uint64_t epoch) const;
};

/// A random number generator that gives all ranks the same numbers, whatever they were built with.
class SplitMix64 {
 public:
  explicit SplitMix64(std::uint64_t seed) : state_(seed) { state_ = (*this)(); }

  std::uint64_t operator()() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

 private:
  std::uint64_t state_;
};

}  // namespace railyard::cli::bench
