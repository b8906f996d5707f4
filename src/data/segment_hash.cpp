#include "data/segment_hash.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "data/segment.hpp"

namespace railyard {

bool SegmentHash::add(std::uint64_t offset, std::string_view bytes) {
  for (std::uint64_t done = 0; done < bytes.size(); done += checksum_block_bytes) {
    const std::uint64_t number = (offset + done) / checksum_block_bytes;
    const std::string_view block = bytes.substr(done, checksum_block_bytes);
    const Hash128 hash = is_all_zeros(block) ? Hash128{} : hash128(block, number);
    if (number >= blocks_.size()) blocks_.resize(number + 1);
    if (std::exchange(blocks_[number], hash).value_or(hash) != hash) return false;
  }
  return true;
}

bool SegmentHash::covers(std::uint64_t segment_bytes) const {
  return blocks_.size() == divide_up(segment_bytes, checksum_block_bytes) &&
         std::ranges::none_of(blocks_, std::logical_not());
}

Hash128 SegmentHash::value() const {
  Hash128 sum;
  for (const auto& block : blocks_) sum += block.value_or(Hash128{});
  return sum;
}

}  // namespace railyard
