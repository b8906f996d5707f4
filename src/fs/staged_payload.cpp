#include "fs/staged_payload.hpp"

#include <algorithm>
#include <utility>

#include "base/checksum.hpp"
#include "container/format/object_writer.hpp"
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
  hashes_.resize(checksums_.size());
  mib_hashes_.resize(divide_up(size_, mib));
}

void StagedPayload::read(std::uint64_t offset, std::span<char> buffer) {
  const std::uint64_t end = offset + buffer.size();
  for (auto range = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
       range != ranges_.end() && range->start < end; ++range) {
    const std::uint64_t from = std::max(offset, range->start);
    range->chunk->read(range->file_offset + (from - range->start),
                       buffer.subspan(from - offset, std::min(end, range->end) - from));
  }
  for (std::uint64_t done = 0; done < buffer.size(); done += mib) {
    const std::string_view window = as_view(buffer).substr(done, mib);
    const Hash128 hash = block_hash(window);
    if (const auto before = std::exchange(mib_hashes_.at((offset + done) / mib), hash)) {
      if (*before != hash) fail_changed("a staged write");
      continue;
    }
    for (std::uint64_t at = 0; at < window.size(); at += block_bytes_) {
      const std::size_t number = (offset + done + at) / block_bytes_;
      checksums_.at(number) = crc32c(window.substr(at, block_bytes_));
      hashes_.at(number) = block_hash(window.substr(at, block_bytes_));
    }
  }
}

void StagedPayload::describe(Extent& object) const {
  std::vector<Hash128> mib_hashes;
  mib_hashes.reserve(mib_hashes_.size());
  for (const auto& hash : mib_hashes_) mib_hashes.push_back(hash.value());
  object.block_bytes = block_bytes_;
  object.checksums = checksums_;
  object.hashes = hashes_;
  if (object.layout == Layout::coded) return;
  describe_copies(object, crc32c_of_blocks(checksums_, block_bytes_, size_),
                  hash_of_list(mib_hashes));
}

}  // namespace railyard::fs
