#include "fs/block_cache.hpp"

#include <algorithm>

#include "base/per_process.hpp"
#include "data/extents.hpp"

namespace railyard::fs {
namespace {

// Large enough to be worth a request, and small enough that a read's last fetches end together.
constexpr std::uint64_t longest_run_bytes = 2 * mib;
constexpr std::size_t most_fetchers = 24;
// The kernel sends its own read-ahead from several threads, and so a little out of order.
constexpr std::uint64_t slack_bytes = 2 * mib;
constexpr std::uint64_t least_straight_bytes = 256 * kib;
constexpr std::uint64_t strides_ahead = 3;

}  // namespace

std::pair<std::uint64_t, std::uint64_t> ReadPattern::note(std::uint64_t offset, std::uint64_t bytes,
                                                          std::uint64_t most_ahead_bytes) {
  const std::uint64_t slack = std::min(slack_bytes, run_bytes_);
  const bool goes_on = offset + slack >= end_ && offset <= end_ + slack;
  const std::uint64_t gap = offset > end_ ? offset - end_ : 0;
  const bool strides = !goes_on && gap > 0 && gap == gap_;
  if (!goes_on) *this = {};
  gap_ = gap;
  run_bytes_ += bytes;
  end_ = std::max(end_, offset + bytes);
  // Strided access, as when ranks interleave their blocks in one file.
  if (strides && bytes >= least_straight_bytes && bytes <= most_ahead_bytes / strides_ahead) {
    const std::uint64_t start = offset + strides_ahead * (gap + bytes);
    return {start, start + bytes};
  }
  if (!goes_on || run_bytes_ < least_straight_bytes) return {};
  const std::uint64_t to =
      (end_ + std::min(16 * run_bytes_, most_ahead_bytes)) / longest_run_bytes * longest_run_bytes;
  const std::uint64_t from = std::max(fetched_, end_);
  if (to <= from) return {};
  return {from, fetched_ = to};
}

BlockCache::BlockCache(Store& store, std::uint64_t budget_bytes, const Context& context)
    : store_(store),
      budget_bytes_(budget_bytes),
      context_(context),
      runs_(process_wide<RunTable>()),
      fetchers_(most_fetchers) {}

BlockCache::~BlockCache() {
  fetchers_.reset();
  runs_.clear(this);
}

// The entry for the blocks from `position` of the object on. Null if it is for read-ahead, and the
// cache has no room.
std::shared_ptr<Run> BlockCache::run_at(const Extent& extent, std::uint64_t position, bool ahead) {
  Extent whole = extent;
  whole.file_offset = extent.stored_offset;
  whole.skip = 0;
  whole.length = extent.stored_bytes;
  const std::uint64_t start = position - (position - extent.stored_offset) % extent.block_bytes;
  const std::uint64_t most =
      std::max<std::uint64_t>(std::min(longest_run_bytes, budget_bytes_ / 4) / extent.block_bytes,
                              1) *
      extent.block_bytes;
  const auto found = runs_.take(this, whole.slice(start, start + most), budget_bytes_, !ahead);
  if (ahead && found.is_new) fetchers_->post([this, run = found.run] { fetch(*run); });
  return found.run;
}

// The first thread that needs the entry fetches it. After a failure the next thread tries again.
void BlockCache::fetch(Run& run) {
  const std::lock_guard lock(run.mutex);
  if (run.bytes) return;
  throw_if_stopped(context_.stop);
  Buffer bytes = runs_.room_for(run);
  read_extents({run.blocks}, store_.with_targets(), run.blocks.file_offset, bytes.span());
  context_.tally.moved_bytes += run.blocks.length;
  run.bytes = std::move(bytes);
}

void BlockCache::read(const std::vector<Extent>& extents, std::uint64_t offset,
                      std::span<char> buffer) {
  const std::uint64_t ahead_bytes = most_ahead_bytes();
  if (buffer.size() > longest_run_bytes)
    fetch_ahead(slice_extents(extents, offset, offset + ahead_bytes));
  std::uint64_t filled = 0;
  for (const Extent& extent : extents) {
    std::ranges::fill(buffer.subspan(filled, extent.file_offset - offset - filled), '\0');
    filled = extent.file_offset - offset;
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      if (buffer.size() > ahead_bytes)
        fetch_ahead(slice_extents(extents, offset + filled, offset + filled + ahead_bytes));
      const std::shared_ptr<Run> run = run_at(extent, position, false);
      fetch(*run);
      const std::uint64_t count =
          std::min(start + extent.length, run->blocks.file_end()) - position;
      std::copy_n(&run->bytes->span()[position - run->blocks.file_offset], count, &buffer[filled]);
      position += count;
      filled += count;
      // Evict a large entry that has been read to its end before any that has yet to be read.
      if (position == run->blocks.file_end() && run->blocks.length >= mib)
        runs_.drop_first(this, *run);
    }
  }
  std::ranges::fill(buffer.subspan(filled), '\0');
}

void BlockCache::fetch_ahead(const std::vector<Extent>& extents) {
  for (const Extent& extent : extents) {
    const std::uint64_t start = extent.stored_offset + extent.skip;
    for (std::uint64_t position = start; position < start + extent.length;) {
      const std::shared_ptr<Run> run = run_at(extent, position, true);
      if (!run) return;
      position = run->blocks.file_end();
    }
  }
}

}  // namespace railyard::fs
