#pragma once

#include <memory>
#include <span>

#include "container/format/object_class.hpp"
#include "container/format/parent_blocks.hpp"
#include "transfer/transfer.hpp"
#include "transfer/validation.hpp"

namespace railyard {

/// Writes segments as Railyard's own objects: spread over targets, replicated or erasure-coded, and
/// with small files packed together. An incremental transfer leaves out the blocks that its parent
/// has. A key always stands for the same bytes, so any object may be written twice.
class ObjectWriter {
 public:
  /// Small enough to be coded in memory, and to be spread evenly.
  static constexpr std::uint64_t max_object_bytes = max_fragmented_object_bytes;

  ObjectWriter(Store& store, const PendingVersion& transfer, std::uint32_t node);

  [[nodiscard]] Sink::WriteMode write_mode_of(const Segment& segment) const;
  /// Writes either one unpacked segment, or all the packed segments of a batch, and records each
  /// segment's extents in its WrittenSegment.
  void write_objects(Writer& writer, std::span<WrittenSegment* const> written_segments,
                     const Sources& sources, const Context& context) const;
  /// Whether all objects of the batch are on all their targets, with the right size. Always true if
  /// the transfer is incremental: the plan does not tell its objects, so only the commit checks
  /// them.
  [[nodiscard]] bool has_objects(Store& store, const std::vector<Segment>& batch) const;

 private:
  struct Slice {
    std::size_t segment = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
  };
  struct Object {
    Extent whole;  ///< Without checksums.
    std::vector<Slice> slices;
  };

  struct Block;

  [[nodiscard]] std::vector<Block> read_blocks(const Object& object,
                                               std::span<WrittenSegment* const> written_segments,
                                               const Sources& sources, std::span<char> buffer,
                                               const Context& context) const;
  Extent put_blocks(Writer& writer, Extent object, std::vector<Block>& blocks,
                    std::span<char> buffer) const;
  static void add_extents(const Extent& object, std::span<const Block> blocks);
  [[nodiscard]] std::vector<Object> objects_of(const std::vector<const Segment*>& segments) const;
  [[nodiscard]] Extent lay_out_object(const Segment& first, std::uint64_t offset,
                                      std::size_t packs_before) const;

  Placement placement_;
  ObjectClass class_;
  std::string folder_;
  std::uint32_t node_;
  std::unique_ptr<ParentBlocks> parent_;  ///< Null if there is nothing to share.
};

/// The layout and the targets of an object. Successive values of `rotation` go round-robin over the
/// placement's targets.
Extent lay_out(const Placement& placement, std::string key, std::uint64_t rotation);

/// Writes the copies or fragments of an object, and sets their checksums and hashes in `object`,
/// unless it has them already. The object's bytes are at the start of `buffer`, which has at least
/// fragment_buffer_bytes(). `access` is as in store/access.hpp.
void put_fragments(Writer& writer, Extent& object, std::span<char> buffer,
                   const Attributes& access);

/// Gives each copy of a replicated object this checksum and hash.
void describe_copies(Extent& object, std::uint32_t checksum, const Hash128& hash);

/// Describes the file that holds one copy or fragment.
FileSpec spec_of_fragment(std::string key, std::uint64_t size, const Attributes& access);
/// The size of the buffer that put_fragments() needs for this object.
std::uint64_t fragment_buffer_bytes(const Extent& object);

}  // namespace railyard
