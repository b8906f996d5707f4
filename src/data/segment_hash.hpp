#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/hash.hpp"

namespace railyard {

/// The hash of a segment's bytes, built from its blocks in any order. Blocks of zeros add nothing,
/// so a hole need not be read. The value is stored only in a transfer's receipts. Not thread-safe.
class SegmentHash {
 public:
  /// Adds whole blocks; only the segment's last may be short. Returns false if one of them was
  /// added before with different bytes.
  [[nodiscard]] bool add(std::uint64_t offset, std::string_view bytes);

  [[nodiscard]] bool covers(std::uint64_t segment_bytes) const;
  [[nodiscard]] Hash128 value() const;

  bool may_change_unseen = false;  ///< From the source's Reader::may_change_unseen().

 private:
  std::vector<std::optional<Hash128>> blocks_;
};

}  // namespace railyard
