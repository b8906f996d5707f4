#include "transfer/segment.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace railyard {

Extent Extent::of_plain(std::uint32_t target, std::string key, const Fingerprint& object) {
  return {.length = object.size,
          .targets = {target},
          .key = std::move(key),
          .object = object,
          .stored_bytes = object.size};
}

Extent Extent::slice(std::uint64_t from, std::uint64_t to) const {
  from = std::max(from, file_offset);
  to = std::min(to, file_end());
  const std::uint64_t start = skip + (from - file_offset);
  const std::uint64_t grain = is_checked() ? block_bytes : 1;
  const std::uint64_t first_block = start / grain;
  const std::uint64_t end_block = divide_up(start + (to - from), grain);

  Extent part{.file_offset = from,
              .length = to - from,
              .layout = layout,
              .targets = targets,
              .key = key,
              .object = object,
              .stored_offset = stored_offset + first_block * grain,
              .stored_bytes = std::min(end_block * grain, stored_bytes) - first_block * grain,
              .skip = start - first_block * grain,
              .block_bytes = block_bytes,
              .data_cells = data_cells,
              .cell_checksums = cell_checksums};
  if (is_checked())
    part.checksums.assign(checksums.data() + first_block, checksums.data() + end_block);
  return part;
}

Store& target_of(const Sources& stores, std::uint32_t number) {
  if (number >= stores.size()) {
    fail(ErrorKind::damaged,
         "{} has data on target {} of a pool, but is in no such pool; move it back",
         stores.front()->locate(""), number);
  }
  return *stores[number];
}

bool any_remote(const Sources& stores) {
  return std::ranges::any_of(stores,
                             [](const Store* store) { return !store->traits().file_system; });
}

std::size_t width_for(const Sources& stores) {
  std::size_t width = 1;
  for (const Store* store : stores) width = std::max(width, store->traits().width);
  return width;
}

}  // namespace railyard
