#include "transfer/validation.hpp"

#include <algorithm>
#include <utility>

#include "base/codec.hpp"

namespace railyard {
namespace {

bool lies_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  return size <= INT64_MAX && offset <= size && length <= size - offset;
}

bool has_valid_blocks(const Extent& extent) {
  if (!extent.hashes.empty() && extent.hashes.size() != extent.checksums.size()) return false;
  if (!extent.is_checked()) return extent.checksums.empty();
  return extent.block_bytes <= checksum_block_bytes &&
         extent.checksums.size() == divide_up(extent.stored_bytes, extent.block_bytes);
}

bool has_valid_fragments(const Extent& extent) {
  const std::size_t fragments = extent.targets.size();
  if (!extent.cell_hashes.empty() && extent.cell_hashes.size() != extent.cell_checksums.size())
    return false;
  if (extent.cell_checksums.empty()) return fragments == 1 && extent.layout == Layout::replicated;
  const bool coded =
      extent.layout == Layout::coded && extent.data_cells > 0 && extent.data_cells < fragments;
  const bool copied = extent.layout == Layout::replicated && extent.data_cells == 0;
  return fragments == extent.cell_checksums.size() && fragments <= ErasureCode::max_fragments &&
         extent.object.size <= max_fragmented_object_bytes && (coded || copied);
}

bool names_empty_object(const Segment& segment) {
  if (segment.entry.size > 0 || segment.sources.size() != 1) return false;
  const Extent& extent = segment.sources[0];
  return extent.length == 0 && !extent.is_checked() && extent.targets.size() == 1;
}

bool is_valid_segment(const Segment& segment) {
  return segment.entry.type <= FileType::link && segment.part < segment.parts &&
         lies_within(segment.offset, segment.length, segment.entry.size) &&
         (names_empty_object(segment) ||
          are_valid_extents(segment.sources, segment.offset, segment.offset + segment.length));
}

bool is_valid_partial_upload(const PartialUpload& file) {
  const Segment& first = file.first;
  return is_valid_segment(first) && first.length > 0 &&
         file.parts.size() <= first.parts - first.part &&
         file.parts.size() <= divide_up(first.entry.size - first.offset, first.length);
}

}  // namespace

bool are_valid_extents(const std::vector<Extent>& extents, std::uint64_t from, std::uint64_t to) {
  return std::ranges::all_of(extents, [&](const Extent& extent) {
    return extent.length > 0 && extent.file_offset >= std::exchange(from, extent.file_end()) &&
           lies_within(extent.file_offset, extent.length, to) &&
           lies_within(extent.skip, extent.length, extent.stored_bytes) &&
           lies_within(extent.stored_offset, extent.stored_bytes, extent.object.size) &&
           has_valid_blocks(extent) && has_valid_fragments(extent);
  });
}

std::vector<Segment> parse_batch(std::string_view bytes, std::string_view source) {
  auto segments = decode<std::vector<Segment>>(bytes, source);
  if (!std::ranges::all_of(segments, is_valid_segment)) {
    fail_damaged(source, "a segment in it is malformed");
  }
  return segments;
}

Receipt parse_receipt(std::string_view bytes, std::string_view source) {
  auto receipt = decode<Receipt>(bytes, source);
  if (!std::ranges::all_of(receipt.partial_uploads, is_valid_partial_upload)) {
    fail_damaged(source, "a receipt in it is malformed");
  }
  return receipt;
}

}  // namespace railyard
