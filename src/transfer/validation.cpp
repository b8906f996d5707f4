#include "transfer/validation.hpp"

#include <algorithm>
#include <utility>

#include "base/codec.hpp"

namespace railyard {
namespace {

bool lies_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  return size <= INT64_MAX && offset <= size && length <= size - offset;
}

bool has_sound_blocks(const Extent& extent) {
  if (!extent.is_checked()) return extent.checksums.empty();
  return extent.block_bytes <= checksum_block_bytes &&
         extent.checksums.size() == divide_up(extent.stored_bytes, extent.block_bytes);
}

bool has_sound_cells(const Extent& extent) {
  const std::size_t cells = extent.targets.size();
  if (extent.cell_checksums.empty()) return cells == 1 && extent.layout == Layout::plain;
  const bool coded =
      extent.layout == Layout::coded && extent.data_cells > 0 && extent.data_cells < cells;
  const bool copied = extent.layout == Layout::plain && extent.data_cells == 0;
  return cells == extent.cell_checksums.size() && cells <= ErasureCode::most_cells &&
         extent.object.size <= largest_object_with_cells_bytes && (coded || copied);
}

bool is_sound_segment(const Segment& segment) {
  return segment.entry.type <= FileType::link && segment.part < segment.parts &&
         lies_within(segment.offset, segment.length, segment.entry.size) &&
         are_sound(segment.sources, segment.offset, segment.offset + segment.length);
}

bool is_sound_run(const OpenFile& file) {
  const Segment& first = file.first;
  return is_sound_segment(first) && first.length > 0 &&
         file.checksums.size() <= file.parts.size() &&
         file.parts.size() <= first.parts - first.part &&
         file.parts.size() <= divide_up(first.entry.size - first.offset, first.length);
}

}  // namespace

bool are_sound(const std::vector<Extent>& extents, std::uint64_t from, std::uint64_t to) {
  return std::ranges::all_of(extents, [&](const Extent& extent) {
    return extent.length > 0 && extent.file_offset >= std::exchange(from, extent.file_end()) &&
           lies_within(extent.file_offset, extent.length, to) &&
           lies_within(extent.skip, extent.length, extent.stored_bytes) &&
           lies_within(extent.stored_offset, extent.stored_bytes, extent.object.size) &&
           has_sound_blocks(extent) && has_sound_cells(extent);
  });
}

std::vector<Segment> parse_batch(std::string_view bytes, std::string_view source) {
  auto segments = decode<std::vector<Segment>>(bytes, source);
  if (!std::ranges::all_of(segments, is_sound_segment)) {
    fail_damaged(source, "a segment in it is malformed");
  }
  return segments;
}

Receipt parse_receipt(std::string_view bytes, std::string_view source) {
  auto receipt = decode<Receipt>(bytes, source);
  if (!std::ranges::all_of(receipt.open_files, is_sound_run)) {
    fail_damaged(source, "a receipt in it is malformed");
  }
  return receipt;
}

}  // namespace railyard
