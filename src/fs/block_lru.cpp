#include "fs/block_lru.hpp"

#include <algorithm>

#include "base/per_process.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t bookkeeping_bytes = 512;

std::uint64_t cost_of(const Extent& blocks) {
  return BufferPool::capacity_for(blocks.length) + bookkeeping_bytes;
}

}  // namespace

RunTable::RunTable() : RunTable(process_wide<Budget>()) {}

RunTable::Key RunTable::key_of(Owner owner, const Extent& blocks) {
  return {reinterpret_cast<std::uintptr_t>(owner), blocks.key, blocks.stored_offset};
}

RunTable::Found RunTable::take(Owner owner, Extent blocks, std::uint64_t most_bytes, bool needed) {
  const Key key = key_of(owner, blocks);
  const std::uint64_t first_end =
      blocks.stored_offset + std::min<std::uint64_t>(blocks.block_bytes, blocks.stored_bytes);
  const std::lock_guard lock(mutex_);
  if (const auto next = places_.upper_bound(key); next != places_.begin()) {
    const auto& [its_key, place] = *std::prev(next);
    const Extent& has = place.run->blocks;
    if (its_key == key_of(owner, has) && has.key == blocks.key &&
        first_end <= has.stored_offset + has.stored_bytes) {
      by_age_.splice(by_age_.end(), by_age_, place.age);
      return {place.run};
    }
  }

  const std::uint64_t limit_bytes = std::min(most_bytes, share_.limit_bytes());
  const auto fits = [&] { return share_.held_bytes() + cost_of(blocks) <= limit_bytes; };
  for (auto oldest = by_age_.begin(); !fits() && oldest != by_age_.end();) {
    const auto place = places_.find(*oldest++);
    if (place->second.run.use_count() == 1) forget(place);
  }
  memory_.set_budget(limit_bytes);
  if (!needed && !fits()) return {};

  if (const auto shorter = places_.find(key); shorter != places_.end()) forget(shorter);
  const auto run = std::make_shared<Run>();
  run->blocks = std::move(blocks);
  places_[key] = {run, by_age_.insert(by_age_.end(), key)};
  share_.hold(share_.held_bytes() + cost_of(run->blocks));
  return {run, true};
}

std::uint64_t RunTable::limit_bytes() {
  const std::lock_guard lock(mutex_);
  return share_.limit_bytes();
}

void RunTable::drop_first(Owner owner, const Run& run) {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(key_of(owner, run.blocks));
  if (place != places_.end()) by_age_.splice(by_age_.begin(), by_age_, place->second.age);
}

void RunTable::clear(Owner owner) {
  const Key first = key_of(owner, {});
  const std::lock_guard lock(mutex_);
  auto place = places_.lower_bound(first);
  while (place != places_.end() && std::get<0>(place->first) == std::get<0>(first))
    place = forget(place);
  memory_.trim();
}

RunTable::Places::iterator RunTable::forget(Places::iterator place) {
  share_.hold(share_.held_bytes() - cost_of(place->second.run->blocks));
  by_age_.erase(place->second.age);
  return places_.erase(place);
}

}  // namespace railyard::fs
