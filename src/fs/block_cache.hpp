#pragma once

#include <span>

#include "fs/block_lru.hpp"
#include "io/context.hpp"
#include "io/task_group.hpp"

namespace railyard::fs {

/// Detects sequential and strided reads of a file, for read-ahead. Not thread-safe.
class ReadPattern {
 public:
  /// Records a read, and returns the range [first, second) to prefetch now, which may be empty.
  std::pair<std::uint64_t, std::uint64_t> record_read(std::uint64_t offset, std::uint64_t bytes,
                                                      std::uint64_t max_ahead_bytes);

 private:
  std::uint64_t end_ = 0;
  std::uint64_t run_bytes_ = 0;
  std::uint64_t fetched_ = 0;
  std::uint64_t gap_ = 0;  ///< Bytes that the last read skipped over.
};

/// A read cache of verified blocks of a store's objects, kept in the process's BlockLru. Objects
/// never change, so no entry is ever stale, whichever file it was read for. Thread-safe.
class BlockCache {
 public:
  BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context);
  BlockCache(const BlockCache&) = delete;
  ~BlockCache();

  /// Fills `buffer` with the file's bytes from `offset` on. Bytes that no extent covers are zeros.
  void read(const std::vector<Extent>& extents, std::uint64_t offset, std::span<char> buffer);
  /// Prefetches these extents in the background, as far as the budget allows.
  void fetch_ahead(const std::vector<Extent>& extents);
  /// The read-ahead limit. It is less than the cache holds, or prefetched entries would evict each
  /// other before they are read.
  [[nodiscard]] std::uint64_t max_ahead_bytes() const {
    return std::min(budget_bytes_, lru_.limit_bytes()) * 3 / 4;
  }

 private:
  std::shared_ptr<CacheEntry> entry_at(const Extent& extent, std::uint64_t position, bool ahead);
  void fetch(CacheEntry& entry);

  Store& store_;
  std::uint64_t budget_bytes_;
  const Context& context_;
  BlockLru& lru_;
  std::optional<TaskGroup> fetchers_;
};

}  // namespace railyard::fs
