#include "fs/block_cache.hpp"

#include <algorithm>

#include "base/per_process.hpp"
#include "data/extents.hpp"

namespace railyard::fs {
namespace {

// Large enough to be worth a request, and small enough that a read's last fetches end together.
constexpr std::uint64_t max_piece_bytes = mib;
// The kernel sends its own read-ahead from several threads, and so a little out of order.
constexpr std::uint64_t slack_bytes = 2 * mib;
constexpr std::uint64_t min_sequential_bytes = 256 * kib;
constexpr std::uint64_t strides_ahead = 3;
constexpr std::uint64_t bookkeeping_bytes = 512;

std::uint64_t cost_of(const Piece& piece) {
  return BufferPool::capacity_for(piece.size) + bookkeeping_bytes;
}

}  // namespace

struct BlockCache::Lru {
  std::mutex mutex;  ///< Also guards the index of every cache.
  BufferPool& buffers = process_wide<Executor>().buffers();
  BufferPool::Share share{buffers};
  Slots by_age;
};

std::pair<std::uint64_t, std::uint64_t> ReadPattern::record_read(std::uint64_t offset,
                                                                 std::uint64_t bytes,
                                                                 std::uint64_t max_ahead_bytes) {
  const std::uint64_t slack = std::min(slack_bytes, run_bytes_);
  const bool goes_on = offset + slack >= end_ && offset <= end_ + slack;
  const std::uint64_t gap = offset > end_ ? offset - end_ : 0;
  const bool strides = !goes_on && gap > 0 && gap == gap_;
  if (!goes_on) *this = {};
  gap_ = gap;
  run_bytes_ += bytes;
  end_ = std::max(end_, offset + bytes);
  // Strided access, as when ranks interleave their blocks in one file.
  if (strides && bytes >= min_sequential_bytes && bytes <= max_ahead_bytes / strides_ahead) {
    const std::uint64_t start = offset + strides_ahead * (gap + bytes);
    return {start, start + bytes};
  }
  if (!goes_on || run_bytes_ < min_sequential_bytes) return {};
  const std::uint64_t to =
      (end_ + std::min(16 * run_bytes_, max_ahead_bytes)) / max_piece_bytes * max_piece_bytes;
  const std::uint64_t from = std::max(fetched_, end_);
  if (to <= from) return {};
  return {from, fetched_ = to};
}

BlockCache::BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context)
    : store_(store),
      budget_bytes_(budget_bytes),
      lru_(process_wide<Lru>()),
      ahead_(std::in_place, concurrency_for(store.with_targets()), context) {}

BlockCache::~BlockCache() {
  ahead_.reset();
  const std::lock_guard lock(lru_.mutex);
  while (!index_.empty()) evict(index_.begin()->second);
  lru_.buffers.trim();
}

std::uint64_t BlockCache::max_ahead_bytes() const {
  const std::lock_guard lock(lru_.mutex);
  return std::min(budget_bytes_, lru_.share.limit_bytes()) * 3 / 4;
}

// The piece with the block at `position` of the stored object. Its offsets are the object's. If
// eviction cannot make room, a `needed` piece exceeds the limit, and any other is null.
std::shared_ptr<Piece> BlockCache::piece_at(const Extent& extent, std::uint64_t position,
                                            bool needed) {
  const std::uint64_t block = std::max(extent.block_bytes, 1U);
  const std::uint64_t start = position - (position - extent.stored_offset) % block;
  const std::uint64_t block_end =
      std::min(start + block, extent.stored_offset + extent.stored_bytes);
  const std::pair key(extent.key, start);
  const std::lock_guard lock(lru_.mutex);
  if (const auto next = index_.upper_bound(key); next != index_.begin()) {
    const auto& [its_key, slot] = *std::prev(next);
    if (its_key.first == extent.key && block_end <= slot->second->offset + slot->second->size) {
      lru_.by_age.splice(lru_.by_age.end(), lru_.by_age, slot);
      return slot->second;
    }
  }

  Extent whole = extent;
  whole.file_offset = extent.stored_offset;
  whole.skip = 0;
  whole.length = extent.stored_bytes;
  const std::uint64_t max_bytes = std::min(max_piece_bytes, budget_bytes_ / 4) / block * block;
  auto piece = std::make_shared<Piece>(Piece{.offset = start});
  piece->size =
      piece->extents.emplace_back(whole.slice(start, start + std::max(max_bytes, block))).length;
  piece->fetch = [this](Piece& own) { own.read(store_.with_targets(), lru_.share); };

  const std::uint64_t limit_bytes = std::min(budget_bytes_, lru_.share.limit_bytes());
  const auto fits = [&] { return lru_.share.held_bytes() + cost_of(*piece) <= limit_bytes; };
  for (auto slot = lru_.by_age.begin(); !fits() && slot != lru_.by_age.end();)
    slot = slot->second.use_count() == 1 ? evict(slot) : std::next(slot);
  if (!needed && !fits()) return nullptr;
  if (const auto shorter = index_.find(key); shorter != index_.end()) evict(shorter->second);
  index_[key] = lru_.by_age.emplace(lru_.by_age.end(), this, piece);
  lru_.share.hold(lru_.share.held_bytes() + cost_of(*piece));
  return piece;
}

BlockCache::Slots::iterator BlockCache::evict(Slots::iterator slot) {
  const auto& [cache, piece] = *slot;
  lru_.share.hold(lru_.share.held_bytes() - cost_of(*piece));
  cache->index_.erase({piece->extents[0].key, piece->offset});
  return lru_.by_age.erase(slot);
}

void BlockCache::read(const std::vector<Extent>& extents, std::uint64_t offset,
                      std::span<char> buffer) {
  const std::uint64_t ahead_bytes = max_ahead_bytes();
  if (buffer.size() > max_piece_bytes)
    fetch_ahead(slice_extents(extents, offset, offset + ahead_bytes));
  std::uint64_t filled = 0;
  for (const Extent& extent : extents) {
    std::ranges::fill(buffer.subspan(filled, extent.file_offset - offset - filled), '\0');
    filled = extent.file_offset - offset;
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      if (buffer.size() > ahead_bytes)
        fetch_ahead(slice_extents(extents, offset + filled, offset + filled + ahead_bytes));
      const std::shared_ptr<Piece> piece = piece_at(extent, position, true);
      ahead_->fetch_now(*piece);
      const std::uint64_t end = piece->offset + piece->size;
      const std::uint64_t count = std::min(start + extent.length, end) - position;
      std::copy_n(piece->memory.get() + (position - piece->offset), count, &buffer[filled]);
      position += count;
      filled += count;
      // Evict a large piece that has been read to its end before any that has yet to be read.
      if (position < end || piece->size < mib) continue;
      const std::lock_guard lock(lru_.mutex);
      if (const auto found = index_.find({extent.key, piece->offset}); found != index_.end())
        lru_.by_age.splice(lru_.by_age.begin(), lru_.by_age, found->second);
    }
  }
  std::ranges::fill(buffer.subspan(filled), '\0');
}

void BlockCache::fetch_ahead(const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      const std::shared_ptr<Piece> piece = piece_at(extent, position, false);
      if (!piece) return;
      ahead_->queue(piece);
      position = piece->offset + piece->size;
    }
  }
}

}  // namespace railyard::fs
