#pragma once

#include <list>
#include <map>
#include <span>

#include "data/read_ahead.hpp"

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

/// An index of the pieces that a ReadAhead has fetched from a store: verified blocks of objects
/// that never change, or ranges of one revision of a plain file. All caches of a process have one
/// share of its memory budget, and the least recently used piece is evicted first, whichever cache
/// has it. Thread-safe.
class BlockCache {
 public:
  BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context);
  BlockCache(const BlockCache&) = delete;
  ~BlockCache();

  /// Fills `buffer` with the file's bytes from `offset` on. Bytes that no extent covers are zeros.
  void read(const std::vector<Extent>& extents, std::uint64_t offset, std::span<char> buffer);
  /// Prefetches these extents in the background, as far as the budget allows.
  void fetch_ahead(const std::vector<Extent>& extents);
  /// The read-ahead limit. It is less than the cache holds, or prefetched pieces would evict each
  /// other before they are read.
  [[nodiscard]] std::uint64_t max_ahead_bytes() const;

 private:
  /// A piece is not evicted to make room while anyone else points to it.
  using Slots = std::list<std::pair<BlockCache*, std::shared_ptr<Piece>>>;
  struct Lru;

  std::shared_ptr<Piece> piece_at(const Extent& extent, std::uint64_t position, bool needed);
  Slots::iterator evict(Slots::iterator slot);

  Store& store_;
  std::uint64_t budget_bytes_;
  Lru& lru_;
  std::map<std::pair<std::string, std::uint64_t>, Slots::iterator> index_;  ///< By key and offset.
  std::optional<ReadAhead> ahead_;
};

}  // namespace railyard::fs
