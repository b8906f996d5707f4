#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/segment.hpp"
#include "data/segment_hash.hpp"
#include "io/context.hpp"
#include "store/range_crcs.hpp"

namespace railyard {

/// The source's recorded checksums, if their blocks line up exactly with the segment's blocks.
std::optional<std::vector<std::uint32_t>> recorded_checksums(const Segment& segment);
/// The same for hashes. Empty unless every block has one.
std::vector<Hash128> recorded_hashes(const Segment& segment);

/// For a segment of one plain object: takes what Source::confirm_read() needs. Nothing if the
/// source has no CRC.
std::optional<RangeCrcs> range_crcs_for(const Segment& segment, const Sources& sources);

/// The bytes of a segment, read from its extents and validated. An extent with recorded checksums
/// is checked against them, and a mismatch is ErrorKind::damaged. Any other is checked by the
/// source's fingerprint, and a mismatch is ErrorKind::source_changed. Every byte that Railyard
/// moves or checks passes through here.
class SegmentPayload final : public Payload {
 public:
  /// With `take_checksums`, the CRC32C of each block is kept as it is read. Each block is also
  /// added to `hash`, if given. `segment`, `sources` and `hash` must outlive this object.
  SegmentPayload(const Segment& segment, const Sources& sources, bool take_checksums,
                 SegmentHash* hash = nullptr);

  [[nodiscard]] std::uint64_t size() const override { return segment_.length; }
  [[nodiscard]] std::uint64_t window_bytes() const override;
  bool is_hole() override;
  [[nodiscard]] std::optional<std::uint32_t> last_checksum() const override {
    return last_checksum_;
  }
  void read(std::uint64_t offset, std::span<char> buffer) override;

  [[nodiscard]] std::uint64_t stream_window_bytes() const override;
  void stream(std::span<char> window, const WindowSink& sink) override;

  /// Reads the whole segment, to validate it or to take its checksums.
  void read_through(const Context& context);
  /// Reads the whole segment, and passes each window's offset and bytes to `visit`, which may use
  /// any store. Stops and returns false if `visit` does.
  bool read_through(const Context& context,
                    const std::function<bool(std::uint64_t, std::string_view)>& visit);

  /// The CRC32C of each block. Reads the segment first if any is still unknown.
  std::vector<std::uint32_t> checksums(const Context& context);

  /// For a segment of one plain object: from now on takes what Source::confirm_read() needs.
  void take_source_crcs();
  /// Call once all has been read. Empty if the source has no CRC.
  [[nodiscard]] std::vector<std::uint64_t> source_crcs() const;
  /// The metadata of a segment's one plain object.
  ObjectMetadata metadata();

  /// Whether a source has thrown. This tells its errors from those of a writer that was reading.
  [[nodiscard]] bool has_source_failed() const { return has_source_failed_; }

 private:
  struct BlockName {
    std::string_view key;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint32_t checksum = 0;
    Hash128 hash;

    bool operator==(const BlockName&) const = default;
  };

  [[nodiscard]] bool is_one_remote_range() const;
  std::uint64_t stream_while_valid(std::span<char> window, const WindowSink& sink);
  void note_read(std::uint64_t offset, std::string_view bytes);
  void read_extent(const Extent& extent, std::uint64_t position, std::span<char> buffer);
  const std::string& whole_block(const Extent& extent, std::uint64_t position);
  void read_blocks(const Extent& extent, std::uint64_t position, std::span<char> buffer);
  void use_reader(const Extent& extent, const std::function<void(Reader&)>& use);
  [[nodiscard]] Source& source_of(const Extent& extent) const;

  const Segment& segment_;
  const Sources& sources_;
  SegmentHash* hash_;
  std::vector<Hash128> recorded_hashes_;  ///< Only if there is a `hash_` to give them to.
  std::optional<BlockName> last_block_name_;
  std::string last_block_;
  std::unique_ptr<Reader> reader_;
  const Extent* reader_extent_ = nullptr;
  bool recorded_ = false;
  bool has_source_failed_ = false;
  std::optional<bool> hole_;
  std::optional<RangeCrcs> source_crcs_;
  std::optional<std::uint32_t> last_checksum_;
  std::vector<std::optional<std::uint32_t>> checksums_;
};

}  // namespace railyard
