#include "transfer/memory_sink.hpp"

#include <algorithm>

#include "data/extents.hpp"
#include "data/segment_payload.hpp"
#include "transfer/validation.hpp"

namespace railyard {

void MemorySink::add(const std::string& path, const std::vector<Extent>& extents,
                     std::uint64_t offset, std::span<char> buffer) {
  const std::uint64_t into_block = offset % checksum_block_bytes;
  // A range that will be cut into segments begins on a block, or each cut would read one twice.
  if (into_block > 0 && buffer.size() > part_bytes_for(buffer.size(), true)) {
    const std::uint64_t head_bytes = checksum_block_bytes - into_block;
    add(path, extents, offset, buffer.first(head_bytes));
    return add(path, extents, offset + head_bytes, buffer.subspan(head_bytes));
  }
  std::vector<Extent> range = slice_extents(extents, offset, offset + buffer.size());
  for (Extent& extent : range) extent.file_offset -= offset;
  plan_.add({.path = path, .size = buffer.size()}, range);
  buffers_.push_back(buffer);
}

void MemorySink::fill_from(const Sources& sources) {
  plan_.close();
  context_.counters.bytes += plan_.bytes();
  run_transfer({plan_, sources, nullptr, *this}, context_);
}

void MemorySink::consume(const Segment& segment, const Sources& sources, const Context& context) {
  // A degraded read copies fragments to the heap, so that much of the budget is set aside.
  const bool is_coded = std::ranges::count(segment.sources, Layout::coded, &Extent::layout) > 0;
  const Buffer reserve =
      is_coded ? context.buffers.acquire(max_fragmented_object_bytes, context.stop) : Buffer();
  SegmentPayload(segment, sources, false)
      .read(0, buffers_.at(segment.ordinal).subspan(segment.offset, segment.length));
}

}  // namespace railyard
