#include "checkpoint/validation.hpp"

#include <algorithm>

#include "base/path.hpp"
#include "base/text.hpp"

namespace railyard::checkpoint {
namespace {

bool is_valid_range(const FileRange& range) {
  const Entry& entry = range.entry;
  return !validate_relative_path(entry.path) && entry.type <= FileType::link &&
         entry.size <= INT64_MAX && range.offset % checksum_block_bytes == 0 &&
         range.offset <= entry.size && range.length <= entry.size - range.offset &&
         range.checksums.size() == divide_up(range.length, checksum_block_bytes) &&
         (range.hashes.empty() || range.hashes.size() == range.checksums.size());
}

bool is_valid_rank_files(const RankFiles& rank_files, Rank ranks) {
  std::uint64_t bytes = 0;
  for (const FileRange& range : rank_files.pieces) bytes += range.length;
  const auto exists = [&](Rank rank) { return rank < ranks; };
  return exists(rank_files.rank) && bytes == rank_files.bytes &&
         std::ranges::all_of(rank_files.co_writers, exists) &&
         std::ranges::all_of(rank_files.pieces, is_valid_range);
}

}  // namespace

bool is_id(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_valid(const Dataset& dataset) {
  const Rank ranks = dataset.tag.ranks;
  return is_id(dataset.attempt) && is_id(dataset.id) && is_id(dataset.run) &&
         is_printable(dataset.tag.name) && ranks > 0 && dataset.part_of_rank.size() == ranks &&
         dataset.parts <= ranks && std::ranges::max(dataset.part_of_rank) < dataset.parts;
}

bool is_valid(const ParitySet& set, Rank ranks) {
  const ErasureCode& code = set.code;
  return code.data_fragments > 0 &&
         std::max(code.data_fragments, code.parity_fragments) < ErasureCode::max_fragments &&
         code.fragments() <= set.members.size() &&
         std::ranges::all_of(
             set.members,
             [&](const RankFiles& rank_files) { return is_valid_rank_files(rank_files, ranks); });
}

bool is_valid(const Manifest& manifest, Rank ranks) {
  return is_valid_rank_files(manifest.share, ranks) &&
         std::ranges::all_of(manifest.memberships, [&](const Membership& membership) {
           return is_valid_range(membership.parity) && is_valid(membership.set, ranks);
         });
}

}  // namespace railyard::checkpoint
