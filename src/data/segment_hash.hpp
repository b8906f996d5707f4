#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/hash.hpp"

namespace railyard {

/// The hash of a segment's bytes, from its blocks in any order. Blocks of zeros add nothing, so a
/// hole need not be read. It lasts only as long as a transfer's receipts. Not thread-safe.
class SegmentHash {
 public:
  /// Takes whole blocks, or the segment's end. False if one has been added with other bytes before.
  [[nodiscard]] bool add(std::uint64_t offset, std::string_view bytes);

  [[nodiscard]] bool covers(std::uint64_t segment_bytes) const;
  [[nodiscard]] Hash128 value() const;

  bool may_change_unseen = false;  ///< The source's Reader has said so.

 private:
  std::vector<std::optional<Hash128>> blocks_;
};

}  // namespace railyard
