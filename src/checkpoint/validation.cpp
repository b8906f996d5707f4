#include "checkpoint/validation.hpp"

#include <algorithm>

#include "base/path.hpp"
#include "base/text.hpp"

namespace railyard::checkpoint {
namespace {

bool is_sound_piece(const Piece& piece) {
  const Entry& entry = piece.entry;
  return !path_objection(entry.path) && entry.type <= FileType::link && entry.size <= INT64_MAX &&
         piece.offset % checksum_block_bytes == 0 && piece.offset <= entry.size &&
         piece.length <= entry.size - piece.offset &&
         piece.checksums.size() == divide_up(piece.length, checksum_block_bytes);
}

bool is_sound_share(const Share& share, Rank ranks) {
  std::uint64_t bytes = 0;
  for (const Piece& piece : share.pieces) bytes += piece.length;
  const auto exists = [&](Rank rank) { return rank < ranks; };
  return exists(share.rank) && bytes == share.bytes &&
         std::ranges::all_of(share.companions, exists) &&
         std::ranges::all_of(share.pieces, is_sound_piece);
}

}  // namespace

bool is_id(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_sound(const Dataset& dataset) {
  const Rank ranks = dataset.tag.ranks;
  return is_id(dataset.attempt) && is_id(dataset.id) && is_id(dataset.run) &&
         is_printable(dataset.tag.name) && ranks > 0 && dataset.part_of_rank.size() == ranks &&
         dataset.parts <= ranks && std::ranges::max(dataset.part_of_rank) < dataset.parts;
}

bool is_sound(const ParitySet& set, Rank ranks) {
  const ErasureCode& code = set.code;
  return code.data_cells > 0 &&
         std::max(code.data_cells, code.parity_cells) < ErasureCode::most_cells &&
         code.cells() <= set.members.size() &&
         std::ranges::all_of(
             set.members, [&](const Share& share) { return is_sound_share(share, ranks); });
}

bool is_sound(const Manifest& manifest, Rank ranks) {
  return is_sound_share(manifest.share, ranks) &&
         std::ranges::all_of(manifest.memberships, [&](const Membership& membership) {
           return is_sound_piece(membership.parity) && is_sound(membership.set, ranks);
         });
}

}  // namespace railyard::checkpoint
