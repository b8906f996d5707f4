#include "fs/staged_payload.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "io/buffer_pool.hpp"

namespace railyard::fs {

StagedPayload::StagedPayload(const std::vector<std::shared_ptr<const Chunk>>& chunks,
                             std::uint32_t block_bytes)
    : block_bytes_(block_bytes) {
  for (const auto& chunk : chunks) {
    for (const auto& [from, to] : chunk->ranges()) {
      ranges_.push_back({chunk.get(), from, size_, size_ + (to - from)});
      size_ += to - from;
    }
  }
  checksums_.resize(divide_up(size_, block_bytes));
}

void StagedPayload::read(std::uint64_t offset, std::span<char> buffer) {
  const std::uint64_t end = offset + buffer.size();
  for (auto range = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
       range != ranges_.end() && range->start < end; ++range) {
    const std::uint64_t from = std::max(offset, range->start);
    range->chunk->read(range->file_offset + (from - range->start),
                       buffer.subspan(from - offset, std::min(end, range->end) - from));
  }
  for (std::uint64_t done = 0; done < buffer.size(); done += block_bytes_) {
    const std::uint32_t checksum = crc32c(as_view(buffer).substr(done, block_bytes_));
    auto& kept = checksums_.at((offset + done) / block_bytes_);
    if (kept.value_or(checksum) != checksum) fail_changed("a staged write");
    kept = checksum;
  }
}

std::vector<std::uint32_t> StagedPayload::block_checksums() const {
  std::vector<std::uint32_t> known;
  known.reserve(checksums_.size());
  for (const auto& checksum : checksums_) known.push_back(checksum.value());
  return known;
}

std::uint32_t StagedPayload::checksum() const {
  return crc32c_of_blocks(block_checksums(), block_bytes_, size_);
}

}  // namespace railyard::fs
