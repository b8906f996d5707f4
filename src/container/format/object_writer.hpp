#pragma once

#include <span>

#include "container/format/object_class.hpp"
#include "transfer/transfer.hpp"
#include "transfer/validation.hpp"

namespace railyard {

/// Keeps segments as objects of Railyard's own: spread over targets, copied or coded, and with
/// small files packed together. A plan always gives the same objects, so any may be written twice.
class Stowage {
 public:
  /// Small enough to be coded in memory, and to be spread evenly.
  static constexpr std::uint64_t largest_object_bytes = largest_object_with_cells_bytes;

  Stowage(const Reservation& transfer, std::uint32_t node);

  [[nodiscard]] Ledger::Way way_of(const Segment& segment) const;
  /// One segment that goes alone, or all those of a batch that are packed.
  void stow(Writer& writer, std::span<Arrival* const> arrivals, const Sources& sources,
            const Context& context) const;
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

/// An object's layout and targets. Successive turns go round the placement's targets.
Extent lay_out(const Placement& placement, std::string key, std::uint64_t turn);

/// Writes the copies or cells of an object that lies at the start of `room`, which has space for
/// them all, and returns their checksums. The object's own is taken as given, if it is. `access` is
/// as in store/access.hpp.
std::vector<std::uint32_t> put_cells(Writer& writer, const Extent& object, std::span<char> room,
                                     const Attributes& access,
                                     std::optional<std::uint32_t> checksum = std::nullopt);

/// A copy or a cell, as a file.
FileSpec spec_of_cell(std::string key, std::uint64_t size, const Attributes& access);
std::uint64_t room_for_cells(const Extent& object);

}  // namespace railyard
