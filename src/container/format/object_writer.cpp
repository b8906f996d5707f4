#include "container/format/object_writer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "data/segment_payload.hpp"
#include "store/access.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t largest_packed_bytes = mib;
constexpr std::uint64_t entries_in_a_folder = 4096;

std::vector<std::string_view> make_cells(const Extent& object, std::span<char> room) {
  const std::uint64_t bytes = object.cell_bytes();
  if (object.layout == Layout::plain) return {object.targets.size(), as_view(room.first(bytes))};
  const ErasureCode code = object.code();
  std::fill_n(&room[object.object.size], bytes * code.data_cells - object.object.size, '\0');
  std::vector<std::string_view> cells;
  for (std::uint32_t number = 0; number < code.cells(); ++number) {
    const std::span<char> cell = room.subspan(number * bytes, bytes);
    if (number >= code.data_cells) {
      combine(code.recipe_of_parity(number - code.data_cells),
              std::span(cells).first(code.data_cells), cell);
    }
    cells.push_back(as_view(cell));
  }
  return cells;
}

}  // namespace

std::uint64_t room_for_cells(const Extent& object) {
  return object.layout == Layout::coded ? object.cell_bytes() * object.targets.size()
                                        : object.object.size;
}

Extent lay_out(const Placement& placement, std::string key, std::uint64_t turn) {
  const ObjectClass object_class = ObjectClass::parse(placement.object_class);
  Extent object{.layout = object_class.code ? Layout::coded : Layout::plain,
                .key = std::move(key),
                .data_cells = object_class.code ? object_class.code->data_cells : 0};
  for (std::uint32_t cell = 0; cell < object_class.width(); ++cell) {
    object.targets.push_back(placement.targets[(turn + cell) % placement.targets.size()]);
  }
  return object;
}

FileSpec spec_of_cell(std::string key, std::uint64_t size, const Attributes& access) {
  FileSpec cell{.key = std::move(key), .size = size, .read_only = true};
  if (access.mode != Attributes::unknown)
    cell.attributes = Attributes{.mode = access.mode & 0666, .group = access.group};
  return cell;
}

std::vector<std::uint32_t> put_cells(Writer& writer, const Extent& object, std::span<char> room,
                                     const Attributes& access,
                                     std::optional<std::uint32_t> checksum) {
  std::vector<std::uint32_t> checksums;
  for (const std::string_view cell : make_cells(object, room)) {
    MemoryPayload payload(cell);
    writer.put(spec_of_cell(layout::on_target(object.targets[checksums.size()], object.key),
                            cell.size(), access),
               payload);
    if (!checksum || object.layout == Layout::coded) checksum = crc32c(cell);
    checksums.push_back(*checksum);
  }
  return checksums;
}

Stowage::Stowage(const Reservation& transfer, std::uint32_t node)
    : placement_(transfer.placement),
      class_(ObjectClass::parse(placement_.object_class)),
      folder_(layout::data_of(transfer.id)),
      node_(node) {}

Ledger::Way Stowage::way_of(const Segment& segment) const {
  if (placement_.pack && segment.entry.size <= largest_packed_bytes) return Ledger::Way::packed;
  return class_.is_plain() ? Ledger::Way::plain : Ledger::Way::alone;
}

Extent Stowage::locate(const Segment& first, std::uint64_t offset, std::size_t packs_before) const {
  const std::uint64_t piece = offset / largest_object_bytes;
  const std::uint64_t pieces =
      divide_up(part_bytes_for(first.entry.size, false), largest_object_bytes);
  std::string key =
      fmt::format("{}objects/{}-{}/{}-{}-{}", folder_, node_, first.ordinal / entries_in_a_folder,
                  first.ordinal, first.part, piece);
  // Packs rotate by a hash of their key: their first ordinals may all be multiples of one number,
  // which would put them all on the same targets.
  std::uint64_t turn =
      first.ordinal + first.part * (first.length > largest_object_bytes ? pieces : 1) + piece;
  if (way_of(first) == Ledger::Way::packed) turn = crc32c(key) + packs_before;
  return lay_out(placement_, std::move(key), node_ + turn);
}

std::vector<Stowage::Object> Stowage::objects_of(
    const std::vector<const Segment*>& segments) const {
  std::vector<Object> objects;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const Segment& segment = *segments[index];
    for (std::uint64_t offset = 0; offset < segment.length; offset += largest_object_bytes) {
      const std::uint64_t length = std::min(largest_object_bytes, segment.length - offset);
      if (objects.empty() || objects.back().whole.object.size + length > largest_object_bytes) {
        objects.push_back({locate(segment, offset, objects.size())});
      }
      objects.back().slices.push_back({index, offset, length});
      objects.back().whole.object.size += length;
    }
  }
  return objects;
}

void Stowage::stow(Writer& writer, std::span<Arrival* const> arrivals, const Sources& sources,
                   const Context& context) const {
  std::vector<const Segment*> segments;
  for (Arrival* arrival : arrivals) {
    segments.push_back(&arrival->segment);
    arrival->stowed.emplace();
  }
  if (way_of(*segments.front()) == Ledger::Way::alone &&
      SegmentPayload(*segments.front(), sources, false, &arrivals.front()->hash).is_hole())
    return;

  for (auto& [whole, slices] : objects_of(segments)) {
    const Buffer room = context.buffers.acquire(room_for_cells(whole), context.stop);
    std::vector<Extent> extents;
    std::uint64_t filled = 0;
    std::uint32_t checksum = 0;
    Attributes access;
    for (const auto& [index, offset, length] : slices) {
      throw_if_stopped(context.stop);
      Extent& extent = extents.emplace_back(whole);
      extent.file_offset = segments[index]->offset + offset;
      extent.length = extent.stored_bytes = length;
      extent.stored_offset = filled;
      extent.block_bytes = checksum_block_bytes;
      access = common_access(access, segments[index]->access());
      SegmentPayload payload(*segments[index], sources, false, &arrivals[index]->hash);
      for (std::uint64_t done = 0; done < length; done += payload.window_bytes()) {
        const auto window =
            room.span().subspan(filled + done, std::min(payload.window_bytes(), length - done));
        payload.read(offset + done, window);
        for (std::uint64_t at = 0; at < window.size(); at += checksum_block_bytes) {
          const std::string_view block = as_view(window).substr(at, checksum_block_bytes);
          extent.checksums.push_back(crc32c(block));
          if (!class_.code)
            checksum = block.size() < mib ? crc32c(block, checksum)
                                          : crc32c_join(checksum, extent.checksums.back(), mib);
        }
      }
      filled += length;
    }

    const std::vector<std::uint32_t> cell_checksums =
        put_cells(writer, whole, room.span(), access, checksum);
    for (std::size_t index = 0; index < slices.size(); ++index) {
      extents[index].cell_checksums = cell_checksums;
      arrivals[slices[index].segment]->stowed.value().push_back(std::move(extents[index]));
    }
  }
}

bool Stowage::is_there(Store& store, const std::vector<Segment>& batch) const {
  std::vector<const Segment*> packed;
  std::vector<Object> objects;
  for (const Segment& segment : batch) {
    if (way_of(segment) == Ledger::Way::packed) packed.push_back(&segment);
    // A hole has no object.
    if (way_of(segment) != Ledger::Way::alone || segment.entry.attributes.sparse) continue;
    std::ranges::move(objects_of({&segment}), std::back_inserter(objects));
  }
  std::ranges::move(objects_of(packed), std::back_inserter(objects));
  return std::ranges::all_of(objects, [&](const Object& object) {
    return std::ranges::all_of(object.whole.targets, [&](std::uint32_t target) {
      const auto found = store.stat(layout::on_target(target, object.whole.key), false);
      return found && found->fingerprint.size == object.whole.cell_bytes();
    });
  });
}

}  // namespace railyard
