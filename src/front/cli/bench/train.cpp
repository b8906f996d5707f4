#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "base/shares.hpp"
#include "railyard/prefetch.hpp"
#include "runs.hpp"

namespace railyard::cli::bench {
namespace {

using Clock = std::chrono::steady_clock;

// All ranks compute the same shuffle, and each takes every Nth file, so each sample is read once.
std::vector<std::string> names_for(const Training& training, std::uint64_t epoch) {
  const Dataset& dataset = training.dataset;
  std::vector<std::string> names;
  for (std::uint64_t at = training.launch.rank; at < dataset.files; at += training.launch.size) {
    names.push_back(dataset.name_of(dataset.shuffled(at, epoch)));
  }
  return names;
}

// Consumes one sample, and returns its latency in seconds.
double take_sample(Prefetcher& reader) {
  for (;;) {
    do {
      if (stop_signal() != 0) fail_cancelled();
    } while (!reader.wait_for(50ms));
    const Fetched piece = reader.next().value();
    if (piece.is_last()) return to_seconds(piece.latency);
  }
}

// Returns the accelerators' utilization. They run in lockstep, so a step needs one batch for each.
// This thread acts as the host, which gathers the next batch while they compute. A step begins when
// its batch is complete and the previous step has ended.
double run_epoch(const Training& training, Prefetcher& reader, std::uint64_t samples,
                 std::vector<double>& latencies) {
  const std::uint64_t samples_a_step = training.workload.batch * training.accelerators;
  const std::uint64_t steps = divide_up(samples, samples_a_step);
  const Duration compute = from_seconds(training.workload.step_seconds);
  // The first step does not count, unless it is the only one.
  const std::uint64_t first_counted = steps > 1 ? 1 : 0;
  Clock::time_point busy_until = Clock::now();
  Clock::time_point counted_from;
  for (std::uint64_t step = 0; step < steps; ++step) {
    if (step == first_counted) counted_from = busy_until;
    for (auto left = std::min(samples_a_step, samples - step * samples_a_step); left > 0; --left) {
      latencies.push_back(take_sample(reader));
    }
    const Clock::time_point begins = std::max(busy_until, Clock::now());
    std::this_thread::sleep_until(begins);
    busy_until = begins + compute;
  }
  std::this_thread::sleep_until(busy_until);
  return to_seconds(compute * (steps - first_counted)) / to_seconds(busy_until - counted_from);
}

}  // namespace

void add_to(Progress& sum, const Progress& more) {
  sum.files += more.files;
  sum.bytes += more.bytes;
  sum.moved_bytes += more.moved_bytes;
  sum.skipped_bytes += more.skipped_bytes;
  add_shares(sum.rails, more.rails);
  add_shares(sum.endpoints, more.endpoints);
  std::ranges::sort(sum.rails, {}, &Share::name);
  std::ranges::sort(sum.endpoints, {}, &Share::name);
}

TrainingResult train(const Training& training, const Settings& settings, const Context& context) {
  TrainingResult result{.strategy = settings.get("strategy").text};
  const Clock::time_point started = Clock::now();
  for (std::uint64_t epoch = 0; epoch < training.epochs; ++epoch) {
    std::vector<std::string> names = names_for(training, epoch);
    const std::uint64_t samples = names.size();
    Prefetcher reader(training.store, std::move(names), {.in_pieces = true}, settings,
                      [&](std::string_view line) { context.notice(line); });
    try {
      result.epoch_utilizations.push_back(run_epoch(training, reader, samples, result.latencies));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found) throw;
      fail(error.kind(),
           "{}, or run 'railyard bench datagen' with the same --files and --subfolders",
           error.what());
    }
    result.utilization += result.epoch_utilizations.back();
    add_to(result.totals, reader.progress());
  }
  result.utilization /= static_cast<double>(training.epochs);
  result.seconds = to_seconds(Clock::now() - started);
  std::ranges::sort(result.latencies);
  return result;
}

}  // namespace railyard::cli::bench
