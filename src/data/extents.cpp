#include "data/extents.hpp"

#include <algorithm>

#include "data/segment_payload.hpp"

namespace railyard {

std::vector<Extent> slice_extents(const std::vector<Extent>& extents, std::uint64_t from,
                                  std::uint64_t to) {
  std::vector<Extent> slices;
  auto extent = std::ranges::upper_bound(extents, from, {}, &Extent::file_end);
  for (; from < to && extent != extents.end() && extent->file_offset < to; ++extent) {
    slices.push_back(extent->slice(from, to));
  }
  return slices;
}

void read_extents(const std::vector<Extent>& extents, const Sources& sources, std::uint64_t offset,
                  std::span<char> buffer) {
  const Segment segment{.offset = offset,
                        .length = buffer.size(),
                        .sources = slice_extents(extents, offset, offset + buffer.size())};
  SegmentPayload(segment, sources, false).read(0, buffer);
}

void check_extents(const std::vector<Extent>& extents, const Sources& sources,
                   const Context& context) {
  for (const Extent& extent : extents) {
    const Segment segment{
        .offset = extent.file_offset, .length = extent.length, .sources = {extent}};
    SegmentPayload(segment, sources, false).read_through(context);
  }
}

}  // namespace railyard
