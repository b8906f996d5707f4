#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "store/source.hpp"

namespace railyard {

/// Takes the CRCs that Source::confirm_read() needs of one range of an object: one for each of the
/// store's parts that the range overlaps. Not thread-safe.
class RangeCrcs {
 public:
  RangeCrcs(CrcLayout layout, std::uint64_t range_offset)
      : layout_(layout), range_offset_(range_offset) {}

  /// `offset` counts from the start of the range. Bytes may come in any order, and again, if each
  /// call starts at a whole MiB and ends at one, or at the end of the range.
  void add(std::uint64_t offset, std::string_view bytes);
  [[nodiscard]] std::vector<std::uint64_t> values() const;

 private:
  struct Block {
    std::uint64_t bytes = 0;
    std::uint64_t crc = 0;
  };

  CrcLayout layout_;
  std::uint64_t range_offset_;
  std::map<std::uint64_t, Block> blocks_;  ///< By offset in the object.
};

/// The CRC of each of the store's parts, from the values() of all the ranges of `range_bytes` in
/// which an object was read. Empty if those are too few or too many.
std::vector<std::uint64_t> crcs_of_parts(CrcLayout layout, std::uint64_t object_bytes,
                                         std::uint64_t range_bytes,
                                         const std::vector<std::uint64_t>& values);

}  // namespace railyard
