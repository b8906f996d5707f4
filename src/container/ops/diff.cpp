#include "container/ops/diff.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/path.hpp"

namespace railyard {
namespace {

using Change = Difference::Change;

/// What an index tells of a file at one offset: a hole, or part of one stored block.
struct Piece {
  std::uint64_t end = 0;
  std::optional<Extent> block;

  /// Whether the block's checksum and hash cover just this piece.
  [[nodiscard]] bool is_whole() const { return block && block->length == block->stored_bytes; }
};

Piece piece_at(const IndexEntry& file, std::uint64_t offset) {
  const auto extent = std::ranges::upper_bound(file.extents, offset, {}, &Extent::file_end);
  if (extent == file.extents.end()) return {file.entry.size};
  if (extent->file_offset > offset) return {extent->file_offset};
  const std::uint64_t into_block =
      (extent->skip + offset - extent->file_offset) % extent->block_bytes;
  Extent block = extent->slice(offset, offset + extent->block_bytes - into_block);
  return {block.file_end(), std::move(block)};
}

// A run of zeros only shifts the CRC register, which begins and ends inverted.
std::uint32_t checksum_of_zeros(std::uint64_t bytes) { return crc32c_join(~0U, ~0U, bytes); }

std::optional<std::uint32_t> checksum_of(const IndexEntry& file) {
  std::uint32_t checksum = 0;
  for (std::uint64_t offset = 0; offset < file.entry.size;) {
    const Piece piece = piece_at(file, offset);
    if (piece.block && !piece.is_whole()) return std::nullopt;
    const std::uint64_t bytes = piece.end - std::exchange(offset, piece.end);
    checksum = crc32c_join(
        checksum, piece.block ? piece.block->checksums.front() : checksum_of_zeros(bytes), bytes);
  }
  return checksum;
}

// Compares two pieces that begin at the same offset, as far as the shorter goes.
std::optional<Change> compare(const Piece& left, const Piece& right) {
  if (!left.block) return right.block ? compare(right, left) : std::nullopt;
  const Extent& one = *left.block;
  if (!right.block) {
    if (!left.is_whole() || right.end < left.end) return Change::unknown;
    if (one.checksums.front() != checksum_of_zeros(one.length)) return Change::changed;
    if (one.hashes.empty()) return Change::unknown;
    const bool is_zeros = one.hashes.front() == block_hash(std::string(one.length, '\0'));
    return is_zeros ? std::nullopt : std::optional(Change::changed);
  }
  const Extent& other = *right.block;
  if (one.key == other.key && one.stored_offset + one.skip == other.stored_offset + other.skip)
    return std::nullopt;
  if (!left.is_whole() || !right.is_whole() || left.end != right.end) return Change::unknown;
  if (one.checksums != other.checksums) return Change::changed;
  if (one.hashes.empty() || other.hashes.empty()) return Change::unknown;
  return one.hashes == other.hashes ? std::nullopt : std::optional(Change::changed);
}

std::optional<Change> compare_content(const IndexEntry& left, const IndexEntry& right) {
  if (left.entry.type != right.entry.type || left.entry.size != right.entry.size ||
      left.entry.link_target != right.entry.link_target)
    return Change::changed;
  bool is_unknown = false;
  for (std::uint64_t offset = 0; offset < left.entry.size;) {
    const Piece one = piece_at(left, offset);
    const Piece other = piece_at(right, offset);
    const auto change = compare(one, other);
    if (change == Change::changed) return change;
    is_unknown = is_unknown || change;
    offset = std::min(one.end, other.end);
  }
  if (!is_unknown) return std::nullopt;
  // Blocks of different sizes cannot be compared, but their CRCs can be joined.
  const auto one = checksum_of(left);
  const auto other = checksum_of(right);
  return one && other && one != other ? Change::changed : Change::unknown;
}

bool have_same_attributes(const Entry& left, const Entry& right) {
  const auto of = [](const Entry& entry) {
    return std::tuple(entry.attributes.mode, entry.attributes.owner, entry.attributes.group,
                      encode(entry.extended_attributes));
  };
  return of(left) == of(right);
}

}  // namespace

void diff_trees(Store& store, const TreeRef& from, const TreeRef& to,
                const Containers::DifferenceVisitor& visit) {
  if (from == to) return;
  IndexCursor old_entries(store, from);
  IndexCursor new_entries(store, to);
  auto before = old_entries.next();
  auto after = new_entries.next();
  const auto report = [&](Change change, const Entry& entry) {
    if (!entry.path.empty())
      visit({std::string(without_slash(entry.path)), change, entry.type, entry.size});
  };
  while (before || after) {
    if (!after || (before && before->entry.path < after->entry.path)) {
      report(Change::removed, before->entry);
      before = old_entries.next();
      continue;
    }
    if (!before || after->entry.path < before->entry.path) {
      report(Change::added, after->entry);
    } else {
      if (const auto change = compare_content(*before, *after)) {
        report(*change, after->entry);
      } else if (!have_same_attributes(before->entry, after->entry)) {
        report(Change::attributes, after->entry);
      }
      before = old_entries.next();
    }
    after = new_entries.next();
  }
}

}  // namespace railyard
