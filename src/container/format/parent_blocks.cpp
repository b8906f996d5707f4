#include "container/format/parent_blocks.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/path.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "data/extents.hpp"
#include "store/access.hpp"

namespace railyard {
namespace {

// Who could read the file when it was saved, as Segment::access() gives it.
Attributes access_in(IndexReader& index, const Entry& file) {
  Attributes access = file.attributes;
  for (std::string_view folder = file.path; !folder.empty();) {
    folder = parent_of(folder);
    if (const auto above = index.find(std::string(folder), false))
      access = access_through(access, above->entry.attributes);
  }
  return {.mode = file.attributes.mode & access.mode, .group = file.attributes.group};
}

}  // namespace

ParentBlocks::ParentBlocks(Store& store, const PendingVersion& transfer)
    : store_(store),
      parent_(transfer.parent.value()),
      placement_(transfer.placement),
      dataset_name_(transfer.dataset.name) {}

std::vector<Extent> ParentBlocks::extents_of(const Segment& segment, std::uint64_t from,
                                             std::uint64_t to) {
  try {
    std::vector<Extent> extents = look_up(segment, from, to);
    std::erase_if(extents, [&](const Extent& extent) { return !may_share(extent, segment.entry); });
    return extents;
  } catch (const Error& error) {
    // A damaged parent must not stop the save that would replace it.
    if (error.kind() != ErrorKind::damaged) throw;
    return {};
  }
}

std::vector<Extent> ParentBlocks::look_up(const Segment& segment, std::uint64_t from,
                                          std::uint64_t to) {
  IndexReader index(store_, parent_.tree, &shards_);
  auto file = index.find(path_in_parent(segment.entry.path), false);
  if (!file) file = index.find(segment.entry.path, false);
  if (!file || file->entry.attributes.owner != segment.entry.attributes.owner ||
      access_in(index, file->entry) != segment.access())
    return {};
  // A save's rows each span one part at most.
  const std::uint64_t size = file->entry.size;
  const std::uint64_t part_bytes =
      std::max(part_bytes_for(size, true), part_bytes_for(size, false));
  index.add_extents_between(*file, from - std::min(from, part_bytes), to);
  return slice_extents(file->extents, from, to);
}

// Applications put the name of each dataset in its paths.
std::string ParentBlocks::path_in_parent(std::string path) const {
  if (dataset_name_.empty() || parent_.dataset_name.empty()) return path;
  for (std::size_t at = 0; (at = path.find(dataset_name_, at)) != std::string::npos;
       at += parent_.dataset_name.size())
    path.replace(at, dataset_name_.size(), parent_.dataset_name);
  return path;
}

bool ParentBlocks::may_share(const Extent& extent, const Entry& file) const {
  const auto is_used = [&](std::uint32_t target) {
    return std::ranges::count(placement_.targets, target) > 0;
  };
  const bool is_mostly_dead =
      is_judged_by_folder(extent, file) &&
      std::ranges::count(parent_.mostly_dead, layout::owner_folder_of(extent.key)) > 0;
  return !extent.hashes.empty() && !is_mostly_dead && std::ranges::all_of(extent.targets, is_used);
}

std::optional<Extent> find_block(const std::vector<Extent>& extents, std::uint64_t file_offset,
                                 std::uint64_t length, const Hash128& hash) {
  std::vector<Extent> there = slice_extents(extents, file_offset, file_offset + length);
  const bool is_it = there.size() == 1 && there[0].length == length &&
                     there[0].stored_bytes == length &&
                     there[0].block_bytes == checksum_block_bytes && there[0].hashes[0] == hash;
  return is_it ? std::optional(std::move(there[0])) : std::nullopt;
}

}  // namespace railyard
