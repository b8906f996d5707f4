#include "fs/block_cache.hpp"

#include <algorithm>

#include "base/per_process.hpp"
#include "data/extents.hpp"

namespace railyard::fs {
namespace {

// Large enough to be worth a request, and small enough that a read's last fetches end together.
constexpr std::uint64_t max_entry_bytes = mib;
// The kernel sends its own read-ahead from several threads, and so a little out of order.
constexpr std::uint64_t slack_bytes = 2 * mib;
constexpr std::uint64_t min_sequential_bytes = 256 * kib;
constexpr std::uint64_t strides_ahead = 3;

}  // namespace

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
      (end_ + std::min(16 * run_bytes_, max_ahead_bytes)) / max_entry_bytes * max_entry_bytes;
  const std::uint64_t from = std::max(fetched_, end_);
  if (to <= from) return {};
  return {from, fetched_ = to};
}

BlockCache::BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context)
    : store_(store),
      budget_bytes_(budget_bytes),
      context_(context),
      lru_(process_wide<BlockLru>()),
      fetchers_(concurrency_for(store.with_targets())) {}

BlockCache::~BlockCache() {
  fetchers_.reset();
  lru_.clear(this);
}

// The entry for the blocks from `position` of the object on. Null if it is for read-ahead, and the
// cache has no room.
std::shared_ptr<CacheEntry> BlockCache::entry_at(const Extent& extent, std::uint64_t position,
                                                 bool ahead) {
  Extent whole = extent;
  whole.file_offset = extent.stored_offset;
  whole.skip = 0;
  whole.length = extent.stored_bytes;
  const std::uint64_t start = position - (position - extent.stored_offset) % extent.block_bytes;
  const std::uint64_t max_bytes =
      std::max<std::uint64_t>(std::min(max_entry_bytes, budget_bytes_ / 4) / extent.block_bytes,
                              1) *
      extent.block_bytes;
  const auto found =
      lru_.find_or_insert(this, whole.slice(start, start + max_bytes), budget_bytes_, !ahead);
  if (ahead && found.is_new) fetchers_->post([this, entry = found.entry] { fetch(*entry); });
  return found.entry;
}

// The first thread that needs the entry fetches it. After a failure the next thread tries again.
void BlockCache::fetch(CacheEntry& entry) {
  const std::lock_guard lock(entry.mutex);
  if (entry.bytes) return;
  throw_if_stopped(context_.stop);
  Buffer bytes = lru_.allocate_buffer(entry);
  read_extents({entry.blocks}, store_.with_targets(), entry.blocks.file_offset, bytes.span());
  context_.counters.moved_bytes += entry.blocks.length;
  entry.bytes = std::move(bytes);
}

void BlockCache::read(const std::vector<Extent>& extents, std::uint64_t offset,
                      std::span<char> buffer) {
  const std::uint64_t ahead_bytes = max_ahead_bytes();
  if (buffer.size() > max_entry_bytes)
    fetch_ahead(slice_extents(extents, offset, offset + ahead_bytes));
  std::uint64_t filled = 0;
  for (const Extent& extent : extents) {
    std::ranges::fill(buffer.subspan(filled, extent.file_offset - offset - filled), '\0');
    filled = extent.file_offset - offset;
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      if (buffer.size() > ahead_bytes)
        fetch_ahead(slice_extents(extents, offset + filled, offset + filled + ahead_bytes));
      const std::shared_ptr<CacheEntry> entry = entry_at(extent, position, false);
      fetch(*entry);
      const std::uint64_t count =
          std::min(start + extent.length, entry->blocks.file_end()) - position;
      std::copy_n(&entry->bytes->span()[position - entry->blocks.file_offset], count,
                  &buffer[filled]);
      position += count;
      filled += count;
      // Evict a large entry that has been read to its end before any that has yet to be read.
      if (position == entry->blocks.file_end() && entry->blocks.length >= mib)
        lru_.mark_for_eviction(this, *entry);
    }
  }
  std::ranges::fill(buffer.subspan(filled), '\0');
}

void BlockCache::fetch_ahead(const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      const std::shared_ptr<CacheEntry> entry = entry_at(extent, position, true);
      if (!entry) return;
      position = entry->blocks.file_end();
    }
  }
}

}  // namespace railyard::fs
