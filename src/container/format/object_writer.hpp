#pragma once

#include <span>

#include "container/format/object_class.hpp"
#include "transfer/transfer.hpp"
#include "transfer/validation.hpp"

namespace railyard {

/// Writes segments as Railyard's own objects: spread over targets, replicated or erasure-coded, and
/// with small files packed together. A plan always gives the same objects, so any object may be
/// written twice.
class Stowage {
 public:
  /// Small enough to be coded in memory, and to be spread evenly.
  static constexpr std::uint64_t largest_object_bytes = largest_object_with_cells_bytes;

  Stowage(const Reservation& transfer, std::uint32_t node);

  [[nodiscard]] Ledger::Way way_of(const Segment& segment) const;
  /// Writes either one unpacked segment, or all the packed segments of a batch, and records each
  /// segment's extents in its WrittenSegment.
  void stow(Writer& writer, std::span<Arrival* const> arrivals, const Sources& sources,
            const Context& context) const;
  /// Whether all objects of the batch are on all their targets, with the right size.
  [[nodiscard]] bool is_there(Store& store, const std::vector<Segment>& batch) const;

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

  [[nodiscard]] std::vector<Object> objects_of(const std::vector<const Segment*>& segments) const;
  [[nodiscard]] Extent locate(const Segment& first, std::uint64_t offset,
                              std::size_t packs_before) const;

  Placement placement_;
  ObjectClass class_;
  std::string folder_;
  std::uint32_t node_;
};

/// The layout and the targets of an object. Successive values of `rotation` go round-robin over the
/// placement's targets.
Extent lay_out(const Placement& placement, std::string key, std::uint64_t turn);

/// Writes the copies or fragments of an object, and returns their checksums. The object's bytes are
/// at the start of `buffer`, which has at least fragment_buffer_bytes(). `checksum` is the CRC32C
/// of the whole object, if known. `access` is as in store/access.hpp.
std::vector<std::uint32_t> put_cells(Writer& writer, const Extent& object, std::span<char> room,
                                     const Attributes& access,
                                     std::optional<std::uint32_t> checksum = std::nullopt);

/// Describes the file that holds one copy or fragment.
FileSpec spec_of_cell(std::string key, std::uint64_t size, const Attributes& access);
/// The size of the buffer that put_fragments() needs for this object.
std::uint64_t room_for_cells(const Extent& object);

}  // namespace railyard
