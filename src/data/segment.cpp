#include "data/segment.hpp"

#include <algorithm>
#include <iterator>

#include "base/checksum.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

// Small parts spread evenly over the rails, and lose little to a fault. S3 allows none smaller.
// A file gets large parts once it has enough of them to fill the window of a distant store.
constexpr std::uint64_t small_part_bytes = 5 * mib;
constexpr std::uint64_t large_part_bytes = 8 * mib;
constexpr std::uint64_t large_file_bytes = 64 * large_part_bytes;
constexpr std::uint64_t local_part_bytes = 16 * mib;
constexpr std::uint64_t max_parts = 10'000;

}  // namespace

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
              .cell_checksums = cell_checksums,
              .cell_hashes = cell_hashes};
  if (is_checked())
    part.checksums.assign(checksums.data() + first_block, checksums.data() + end_block);
  if (is_checked() && !hashes.empty())
    part.hashes.assign(hashes.data() + first_block, hashes.data() + end_block);
  return part;
}

bool Extent::is_block(std::size_t number, std::string_view bytes) const {
  return hashes.empty() ? crc32c(bytes) == checksums.at(number)
                        : block_hash(bytes) == hashes.at(number);
}

bool Extent::is_fragment(std::size_t number, std::string_view bytes) const {
  return cell_hashes.empty() ? crc32c(bytes) == cell_checksums.at(number)
                             : fragment_hash(bytes) == cell_hashes.at(number);
}

Hash128 fragment_hash(std::string_view bytes) {
  std::vector<Hash128> hashes;
  for (std::size_t at = 0; at < bytes.size(); at += mib)
    hashes.push_back(block_hash(bytes.substr(at, mib)));
  return hash_of_list(hashes);
}

void fail_no_target(const Source& home, std::uint32_t number) {
  fail(ErrorKind::damaged,
       "{} has data on target {} of a pool, but is in no such pool; move it back", home.url(""),
       number);
}

bool any_remote(const Sources& stores) { return std::ranges::any_of(stores, &Source::is_remote); }

bool is_plain_object(const Segment& segment, const Sources& sources) {
  return segment.sources.size() == 1 && !segment.sources[0].is_checked() &&
         target_of(sources, segment.sources[0].targets.at(0)).is_remote();
}

std::size_t concurrency_for(const Sources& stores) {
  std::size_t concurrency = 1;
  for (const Source* store : stores)
    concurrency = std::max(concurrency, store->traits().concurrency);
  return concurrency;
}

std::uint64_t part_bytes_for(std::uint64_t file_bytes, bool remote) {
  const std::uint64_t remote_bytes =
      file_bytes > large_file_bytes ? large_part_bytes : small_part_bytes;
  const std::uint64_t usual = remote ? remote_bytes : local_part_bytes;
  if (file_bytes <= 2 * usual) return 2 * usual;
  return std::max(usual, divide_up(file_bytes, max_parts * mib) * mib);
}

void cut_into_segments(const Entry& entry, const std::vector<Extent>& extents, bool remote,
                       const std::function<void(Segment)>& take) {
  const std::uint64_t part_bytes = part_bytes_for(entry.size, remote);
  const auto parts = static_cast<std::uint32_t>(std::max(divide_up(entry.size, part_bytes), 1UL));
  auto first = extents.begin();
  for (std::uint32_t part = 0; part < parts; ++part) {
    const std::uint64_t offset = part * part_bytes;
    const std::uint64_t end = offset + std::min(part_bytes, entry.size - offset);
    Segment segment{entry, 0, part, parts, offset, end - offset};
    // An empty object's extent tells where its metadata is.
    if (entry.size == 0)
      std::ranges::copy_if(extents, std::back_inserter(segment.sources),
                           std::not_fn(&Extent::is_checked));
    while (first != extents.end() && first->file_end() <= offset) ++first;
    for (auto extent = first; extent != extents.end() && extent->file_offset < end; ++extent) {
      segment.sources.push_back(extent->slice(offset, end));
    }
    take(std::move(segment));
  }
}

}  // namespace railyard
