#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cluster/collectives.hpp"
#include "data/erasure_code.hpp"

// Encoding parity, moving a logical stream to another node and rebuilding a stream are all one
// operation: some ranks send bytes to one rank, which combines them linearly.
namespace railyard::checkpoint {

struct ParityInput {
  Rank holder = 0;
  std::uint64_t bytes = 0;
  /// Called only on `holder`. Tasks that share an input read each of its bytes once.
  std::function<void(std::uint64_t offset, std::span<char> buffer)> read;
};

struct ParityTask {
  Rank to = 0;
  std::uint64_t bytes = 0;
  std::vector<std::shared_ptr<const ParityInput>> inputs;
  Coefficients coefficients;
  std::function<void(std::uint64_t offset, std::string_view bytes)> write;
};

/// Runs the tasks in lock step, one window at a time. Each rank must list at least the tasks that
/// it takes part in, and all ranks must list them in the same order. A rank whose read or write
/// fails keeps exchanging data, so that the others do not hang, and throws at the end.
void run_parity_tasks(Collectives& peers, const std::vector<ParityTask>& tasks);

}  // namespace railyard::checkpoint
