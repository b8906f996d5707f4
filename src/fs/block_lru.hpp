#pragma once

#include <list>
#include <map>
#include <mutex>

#include "data/segment.hpp"
#include "io/buffer_pool.hpp"

namespace railyard::fs {

/// Consecutive blocks of one stored object.
struct CacheEntry {
  Extent blocks;
  std::mutex mutex;
  std::optional<Buffer> bytes;  ///< Set once fetched and verified.
};

/// The cache entries of all connections of a process, in one share of its memory budget. The least
/// recently used entry is evicted first, whoever owns it. Thread-safe.
class BlockLru {
 public:
  /// Identifies a store, since two stores may have objects with the same key.
  using Owner = const void*;

  explicit BlockLru(BufferPool& buffers) : buffers_(buffers), share_(buffers) {}
  BlockLru();  ///< Uses the process's budget.

  struct Found {
    /// The entry is not evicted to make room while this pointer is held.
    std::shared_ptr<CacheEntry> entry;
    bool is_new = false;
  };
  /// Returns the entry that has the first of `blocks`, or else a new one for all of them. Evicts
  /// entries to stay within `max_bytes`. If there is still no room, a `needed` entry exceeds the
  /// limit, and any other is returned as null.
  Found find_or_insert(Owner owner, Extent blocks, std::uint64_t max_bytes, bool needed);
  /// How many bytes the process's budget allows the cache at present.
  [[nodiscard]] std::uint64_t limit_bytes();
  /// Allocates the buffer for an entry's bytes. Never waits. Entries stay off the heap, which
  /// buffers of many sizes from many threads fragment without bound.
  Buffer allocate_buffer(const CacheEntry& entry) { return share_.allocate(entry.blocks.length); }

  /// Makes this entry the next to be evicted.
  void mark_for_eviction(Owner owner, const CacheEntry& entry);
  /// Evicts all the owner's entries, none of which may be in use.
  void clear(Owner owner);

 private:
  using Key = std::tuple<std::uintptr_t, std::string, std::uint64_t>;
  struct Slot {
    std::shared_ptr<CacheEntry> entry;
    std::list<Key>::iterator age;
  };
  using Slots = std::map<Key, Slot>;

  static Key key_of(Owner owner, const Extent& blocks);
  Slots::iterator evict(Slots::iterator slot);

  BufferPool& buffers_;
  std::mutex mutex_;
  BufferPool::Share share_;
  Slots slots_;
  std::list<Key> by_age_;
};

}  // namespace railyard::fs
