#pragma once

#include <span>

#include "fs/block_lru.hpp"
#include "io/background.hpp"
#include "io/context.hpp"

namespace railyard::fs {

/// Tells a reader that goes straight through a file from one that jumps. Not thread-safe.
class ReadPattern {
 public:
  /// Notes a read, and returns the range that should be fetched ahead of it now, if any.
  std::pair<std::uint64_t, std::uint64_t> note(std::uint64_t offset, std::uint64_t bytes,
                                               std::uint64_t most_ahead_bytes);

 private:
  std::uint64_t end_ = 0;
  std::uint64_t run_bytes_ = 0;
  std::uint64_t fetched_ = 0;
  std::uint64_t gap_ = 0;  ///< What the last read skipped.
};

/// Checked blocks of a store's objects, kept in the RunTable. Objects never change, so nothing in
/// it is ever stale, whichever file it was read for. Thread-safe.
class BlockCache {
 public:
  BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context);
  BlockCache(const BlockCache&) = delete;
  ~BlockCache();

  /// What no extent covers is zeros.
  void read(const std::vector<Extent>& extents, std::uint64_t offset, std::span<char> buffer);
  /// As far as the budget allows.
  void fetch_ahead(const std::vector<Extent>& extents);
  /// Less than the table holds, or runs would push each other out before they are read.
  [[nodiscard]] std::uint64_t most_ahead_bytes() const {
    return std::min(budget_bytes_, runs_.limit_bytes()) * 3 / 4;
  }

 private:
  std::shared_ptr<Run> run_at(const Extent& extent, std::uint64_t position, bool ahead);
  void fetch(Run& run);

  Store& store_;
  std::uint64_t budget_bytes_;
  const Context& context_;
  RunTable& runs_;
  std::optional<Background> fetchers_;
};

}  // namespace railyard::fs
