#include "store/range_crcs.hpp"

#include <algorithm>

#include "base/crc.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

std::uint64_t to_next_multiple(std::uint64_t offset, std::uint64_t unit) {
  return unit - offset % unit;
}

// Joins the CRC of a span to that of its part, which is the last in `parts` unless it begins here.
void append_span(CrcLayout layout, std::vector<std::uint64_t>& parts, std::uint64_t offset,
                 std::uint64_t bytes, std::uint64_t crc) {
  if (parts.empty() || offset % layout.part_bytes == 0) {
    parts.push_back(crc);
  } else {
    parts.back() = crc_join(layout.kind, parts.back(), crc, bytes);
  }
}

}  // namespace

void RangeCrcs::add(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::uint64_t position = range_offset_ + offset;
    const std::string_view block = bytes.substr(
        0, std::min(to_next_multiple(offset, mib), to_next_multiple(position, layout_.part_bytes)));
    blocks_[position] = {block.size(), crc_of(layout_.kind, block)};
    offset += block.size();
    bytes.remove_prefix(block.size());
  }
}

std::vector<std::uint64_t> RangeCrcs::values() const {
  std::vector<std::uint64_t> parts;
  for (const auto& [offset, block] : blocks_)
    append_span(layout_, parts, offset, block.bytes, block.crc);
  return parts;
}

std::vector<std::uint64_t> crcs_of_parts(CrcLayout layout, std::uint64_t object_bytes,
                                         std::uint64_t range_bytes,
                                         const std::vector<std::uint64_t>& values) {
  std::vector<std::uint64_t> parts;
  std::uint64_t offset = 0;
  for (const std::uint64_t crc : values) {
    if (offset == object_bytes) return {};
    const std::uint64_t bytes =
        std::min({object_bytes - offset, to_next_multiple(offset, range_bytes),
                  to_next_multiple(offset, layout.part_bytes)});
    append_span(layout, parts, offset, bytes, crc);
    offset += bytes;
  }
  if (offset < object_bytes) parts.clear();
  return parts;
}

}  // namespace railyard
