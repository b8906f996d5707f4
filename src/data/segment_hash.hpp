#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/hash.hpp"

namespace railyard {

/// The hashes of a segment's blocks, taken in any order. Not thread-safe.
class SegmentHash {
 public:
  /// Adds whole blocks; only the segment's last may be short. Returns false if one of them was
  /// added before with different bytes. If the bytes have been checked against the hashes of all
  /// the segment's blocks, pass those as `known`, so that they are not computed again.
  [[nodiscard]] bool add(std::uint64_t offset, std::string_view bytes,
                         std::span<const Hash128> known = {});

  [[nodiscard]] bool covers(std::uint64_t segment_bytes) const;
  /// One hash for the segment, for a transfer's receipts. Blocks of zeros add nothing to it, so a
  /// hole need not be read.
  [[nodiscard]] Hash128 value() const;
  /// The block must have been added.
  [[nodiscard]] Hash128 of_block(std::size_t number) const {
    return blocks_.at(number).value().hash;
  }
  /// Needs covers().
  [[nodiscard]] std::vector<Hash128> block_hashes() const;

  bool may_change_unseen = false;  ///< From the source's Reader::may_change_unseen().

 private:
  struct Block {
    Hash128 hash;
    bool is_zeros = false;

    bool operator==(const Block&) const = default;
  };

  std::vector<std::optional<Block>> blocks_;
};

}  // namespace railyard
