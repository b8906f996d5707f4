#include "models.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::cli::bench {
namespace {

constexpr auto training_models = std::to_array<TrainingModel>({
    {"retinanet", "jpeg", 322'957, 0, 0.85},
    {"unet3d", "npz", 146'600'628, 68'341'808, 0.90},
    {"cosmoflow", "tfrecord", 2'828'486, 71'311, 0.70},
});

constexpr auto workloads = std::to_array<Workload>({
    {"retinanet", "b200", 24, 0.04755},
    {"retinanet", "mi355", 36, 0.071325},
    {"unet3d", "b200", 7, 0.162},
    {"unet3d", "h100", 7, 0.323},
    {"unet3d", "a100", 7, 0.636},
    {"cosmoflow", "h100", 1, 0.0035},
    {"cosmoflow", "a100", 1, 0.00551},
});

constexpr auto checkpoint_models = std::to_array<CheckpointModel>({
    {"llama3-8b", 105e9, 8},
    {"llama3-70b", 912e9, 64},
    {"llama3-405b", 5.29e12, 512},
    {"llama3-1t", 18e12, 1024},
});

const auto& model_named(const auto& models, std::string_view name) {
  std::vector<std::string> names;
  for (const auto& model : models) {
    if (model.name == lowercase(name)) return model;
    names.emplace_back(model.name);
  }
  fail(ErrorKind::invalid, "there is no model '{}' for this; name one of {}", name,
       join(names, ", "));
}

std::string padded(std::uint64_t number, std::uint64_t count) {
  return fmt::format("{:0{}}", number, std::to_string(count).size());
}

}  // namespace

const TrainingModel& training_model(std::string_view name) {
  return model_named(training_models, name);
}

const CheckpointModel& checkpoint_model(std::string_view name) {
  return model_named(checkpoint_models, name);
}

const Workload& workload_of(const TrainingModel& model, std::string_view accelerator) {
  std::vector<std::string> known;
  for (const Workload& workload : workloads) {
    if (workload.model != model.name) continue;
    if (accelerator.empty() || workload.accelerator == lowercase(accelerator)) return workload;
    known.emplace_back(workload.accelerator);
  }
  fail(ErrorKind::invalid, "{} has no step time for '{}'; set --accelerator-type to one of {}",
       model.name, accelerator, join(known, ", "));
}

std::string Dataset::name_of(std::uint64_t file) const {
  const std::string folder = subfolders > 1 ? padded(file % subfolders, subfolders) + '/' : "";
  return fmt::format("train/{}img_{}_of_{}.{}", folder, padded(file, files), files,
                     model.extension);
}

// A Feistel network, repeated until the result is a file number, so no rank stores the order.
std::uint64_t Dataset::shuffled(std::uint64_t position, std::uint64_t epoch) const {
  constexpr std::uint64_t rounds = 4;
  const std::uint64_t half_bits = divide_up(std::bit_width(files), 2);
  const std::uint64_t half = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t high = position >> half_bits;
    std::uint64_t low = position & half;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      SplitMix64 generator((epoch * rounds + round) << half_bits | low);
      high = std::exchange(low, high ^ (generator() & half));
    }
    position = high << half_bits | low;
  } while (position >= files);
  return position;
}

// The Box-Muller transform, clamped on both sides so that the mean is kept and no file is empty.
std::uint64_t Dataset::bytes_of(std::uint64_t file) const {
  SplitMix64 generator(~file);
  const auto uniform = [&] {
    return std::ldexp(static_cast<double>((generator() >> 11) + 1), -53);
  };
  const double radius = std::sqrt(-2 * std::log(uniform()));
  const double normal = radius * std::cos(2 * std::numbers::pi * uniform());
  const double farthest = 0.99 * model.mean_bytes;
  return std::llround(model.mean_bytes +
                      std::clamp(normal * model.deviation_bytes, -farthest, farthest));
}

}  // namespace railyard::cli::bench
