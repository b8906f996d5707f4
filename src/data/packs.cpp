#include "data/packs.hpp"

#include <algorithm>
#include <map>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "data/degraded_read.hpp"

namespace railyard {

bool is_packed(const Segment& segment) {
  if (segment.parts > 1 || segment.sources.size() != 1) return false;
  const Extent& extent = segment.sources.front();
  return !extent.cell_checksums.empty() && extent.checksums.size() == 1 &&
         extent.length == segment.length && extent.length == extent.stored_bytes &&
         extent.length < extent.object.size;
}

void read_packs(const std::vector<const Segment*>& segments, const Sources& sources,
                const Context& context,
                const std::function<void(std::size_t index, std::string_view bytes)>& take) {
  const auto extent_of = [&](std::size_t index) -> const Extent& {
    return segments[index]->sources.front();
  };
  std::map<std::string_view, std::vector<std::size_t>> packs;
  for (std::size_t index = 0; index < segments.size(); ++index)
    packs[extent_of(index).key].push_back(index);

  for (const auto& [key, members] : packs) {
    std::uint64_t start = ~0ULL;
    std::uint64_t end = 0;
    for (const std::size_t index : members) {
      start = std::min(start, extent_of(index).stored_offset);
      end = std::max(end, extent_of(index).stored_offset + extent_of(index).length);
    }
    const Buffer buffer = context.buffers.acquire(end - start, context.stop);
    try {
      read_degraded(extent_of(members.front()), sources, start, buffer.span(), [] { return true; });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      continue;
    }
    for (const std::size_t index : members) {
      const Extent& extent = extent_of(index);
      const std::string_view bytes =
          buffer.view().substr(extent.stored_offset - start, extent.length);
      if (extent.is_block(0, bytes)) take(index, bytes);
    }
  }
}

}  // namespace railyard
