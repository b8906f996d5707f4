#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cluster/collectives.hpp"
#include "data/erasure_code.hpp"

// Making parity, moving a stream to another node and rebuilding one are all the same: bytes that
// some ranks hold flow to one rank, which combines them.
namespace railyard::checkpoint {

struct Spring {
  Rank holder = 0;
  std::uint64_t bytes = 0;
  /// Only the holder needs it. Flows that share a spring read each byte of it once.
  std::function<void(std::uint64_t offset, std::span<char> buffer)> read;
};

struct Flow {
  Rank to = 0;
  std::uint64_t bytes = 0;
  std::vector<std::shared_ptr<const Spring>> springs;
  Recipe recipe;
  std::function<void(std::uint64_t offset, std::string_view bytes)> write;
};

/// Each rank names at least the flows that it has a part in, and all name them in the same order.
/// All advance together, a window at a time. A rank that cannot read or write goes on to the end,
/// for the others' sake, and throws then.
void run_flows(Peers& peers, const std::vector<Flow>& flows);

}  // namespace railyard::checkpoint
