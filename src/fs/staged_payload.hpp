#pragma once

#include <optional>
#include <vector>

#include "data/segment.hpp"
#include "fs/staging.hpp"
#include "store/store.hpp"

namespace railyard::fs {

/// The written ranges of some chunks, back to back, as the bytes of one object. They are read from
/// the staging file as they are sent, so an upload holds no buffer for the whole object.
class StagedPayload final : public Payload {
 public:
  /// The chunks must outlive this object.
  StagedPayload(const std::vector<std::shared_ptr<const Chunk>>& chunks, std::uint32_t block_bytes);

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
  bool is_hole() override { return false; }
  void read(std::uint64_t offset, std::span<char> buffer) override;

  /// Gives `object` the checksums and hashes of its blocks and, unless it is coded, of its copies.
  /// Call it after all bytes have been read.
  void describe(Extent& object) const;

 private:
  struct Range {
    const Chunk* chunk;
    std::uint64_t file_offset;
    std::uint64_t start;  ///< In the object, as is `end`.
    std::uint64_t end;
  };

  std::uint32_t block_bytes_;
  std::uint64_t size_ = 0;
  std::vector<Range> ranges_;
  std::vector<std::uint32_t> checksums_;
  std::vector<Hash128> hashes_;
  std::vector<std::optional<Hash128>> mib_hashes_;
};

}  // namespace railyard::fs
