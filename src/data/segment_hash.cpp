#include "data/segment_hash.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "data/segment.hpp"

namespace railyard {

bool SegmentHash::add(std::uint64_t offset, std::string_view bytes,
                      std::span<const Hash128> known) {
  for (std::uint64_t done = 0; done < bytes.size(); done += checksum_block_bytes) {
    const std::uint64_t number = (offset + done) / checksum_block_bytes;
    const std::string_view block = bytes.substr(done, checksum_block_bytes);
    const Block seen{known.empty() ? block_hash(block) : known[number], is_all_zeros(block)};
    if (number >= blocks_.size()) blocks_.resize(number + 1);
    if (std::exchange(blocks_[number], seen).value_or(seen) != seen) return false;
  }
  return true;
}

bool SegmentHash::covers(std::uint64_t segment_bytes) const {
  return blocks_.size() == divide_up(segment_bytes, checksum_block_bytes) &&
         std::ranges::none_of(blocks_, std::logical_not());
}

Hash128 SegmentHash::value() const {
  Hash128 sum;
  for (std::size_t number = 0; number < blocks_.size(); ++number) {
    const auto& block = blocks_[number];
    if (block && !block->is_zeros) sum += hash128(bytes_of(block->hash), number);
  }
  return sum;
}

std::vector<Hash128> SegmentHash::block_hashes() const {
  std::vector<Hash128> hashes;
  hashes.reserve(blocks_.size());
  for (const auto& block : blocks_) hashes.push_back(block.value().hash);
  return hashes;
}

}  // namespace railyard
