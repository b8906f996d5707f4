#include "fs/block_lru.hpp"

#include <algorithm>

#include "base/per_process.hpp"
#include "io/executor.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t bookkeeping_bytes = 512;

std::uint64_t cost_of(const Extent& blocks) {
  return BufferPool::capacity_for(blocks.length) + bookkeeping_bytes;
}

}  // namespace

BlockLru::BlockLru() : BlockLru(process_wide<Executor>().buffers()) {}

BlockLru::Key BlockLru::key_of(Owner owner, const Extent& blocks) {
  return {reinterpret_cast<std::uintptr_t>(owner), blocks.key, blocks.stored_offset};
}

BlockLru::Found BlockLru::find_or_insert(Owner owner, Extent blocks, std::uint64_t max_bytes,
                                         bool needed) {
  const Key key = key_of(owner, blocks);
  const std::uint64_t first_end =
      blocks.stored_offset + std::min<std::uint64_t>(blocks.block_bytes, blocks.stored_bytes);
  const std::lock_guard lock(mutex_);
  if (const auto next = slots_.upper_bound(key); next != slots_.begin()) {
    const auto& [its_key, slot] = *std::prev(next);
    const Extent& has = slot.entry->blocks;
    if (its_key == key_of(owner, has) && has.key == blocks.key &&
        first_end <= has.stored_offset + has.stored_bytes) {
      by_age_.splice(by_age_.end(), by_age_, slot.age);
      return {slot.entry};
    }
  }

  const std::uint64_t limit_bytes = std::min(max_bytes, share_.limit_bytes());
  const auto fits = [&] { return share_.held_bytes() + cost_of(blocks) <= limit_bytes; };
  for (auto oldest = by_age_.begin(); !fits() && oldest != by_age_.end();) {
    const auto slot = slots_.find(*oldest++);
    if (slot->second.entry.use_count() == 1) evict(slot);
  }
  if (!needed && !fits()) return {};

  if (const auto shorter = slots_.find(key); shorter != slots_.end()) evict(shorter);
  const auto entry = std::make_shared<CacheEntry>();
  entry->blocks = std::move(blocks);
  slots_[key] = {entry, by_age_.insert(by_age_.end(), key)};
  share_.hold(share_.held_bytes() + cost_of(entry->blocks));
  return {entry, true};
}

std::uint64_t BlockLru::limit_bytes() {
  const std::lock_guard lock(mutex_);
  return share_.limit_bytes();
}

void BlockLru::mark_for_eviction(Owner owner, const CacheEntry& entry) {
  const std::lock_guard lock(mutex_);
  const auto slot = slots_.find(key_of(owner, entry.blocks));
  if (slot != slots_.end()) by_age_.splice(by_age_.begin(), by_age_, slot->second.age);
}

void BlockLru::clear(Owner owner) {
  const Key first = key_of(owner, {});
  const std::lock_guard lock(mutex_);
  auto slot = slots_.lower_bound(first);
  while (slot != slots_.end() && std::get<0>(slot->first) == std::get<0>(first)) slot = evict(slot);
  buffers_.trim();
}

BlockLru::Slots::iterator BlockLru::evict(Slots::iterator slot) {
  share_.hold(share_.held_bytes() - cost_of(slot->second.entry->blocks));
  by_age_.erase(slot->second.age);
  return slots_.erase(slot);
}

}  // namespace railyard::fs
