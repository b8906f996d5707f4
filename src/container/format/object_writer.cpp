#include "container/format/object_writer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "data/segment_payload.hpp"
#include "store/access.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t max_packed_file_bytes = mib;
constexpr std::uint64_t entries_in_a_folder = 4096;

std::vector<std::string_view> make_fragments(const Extent& object, std::span<char> buffer) {
  const std::uint64_t bytes = object.fragment_bytes();
  if (object.layout == Layout::replicated)
    return {object.targets.size(), as_view(buffer.first(bytes))};
  const ErasureCode code = object.code();
  std::fill_n(&buffer[object.object.size], bytes * code.data_fragments - object.object.size, '\0');
  std::vector<std::string_view> fragments;
  std::vector<Coefficients> rows;
  std::vector<std::span<char>> parity;
  for (std::uint32_t number = 0; number < code.fragments(); ++number) {
    const std::span<char> fragment = buffer.subspan(number * bytes, bytes);
    fragments.push_back(as_view(fragment));
    if (number < code.data_fragments) continue;
    rows.push_back(code.coefficients(number));
    parity.push_back(fragment);
  }
  CodingMatrix(rows).apply(std::span(fragments).first(code.data_fragments), parity);
  return fragments;
}

}  // namespace

std::uint64_t fragment_buffer_bytes(const Extent& object) {
  return object.layout == Layout::coded ? object.fragment_bytes() * object.targets.size()
                                        : object.object.size;
}

Extent lay_out(const Placement& placement, std::string key, std::uint64_t rotation) {
  const ObjectClass object_class = ObjectClass::parse(placement.object_class);
  Extent object{.layout = object_class.code ? Layout::coded : Layout::replicated,
                .key = std::move(key),
                .data_cells = object_class.code ? object_class.code->data_fragments : 0};
  for (std::uint32_t fragment = 0; fragment < object_class.targets_per_object(); ++fragment) {
    object.targets.push_back(placement.targets[(rotation + fragment) % placement.targets.size()]);
  }
  return object;
}

FileSpec spec_of_fragment(std::string key, std::uint64_t size, const Attributes& access) {
  FileSpec fragment{.key = std::move(key), .size = size, .read_only = true};
  if (access.mode != Attributes::unknown)
    fragment.attributes = Attributes{.mode = access.mode & 0666, .group = access.group};
  return fragment;
}

std::vector<std::uint32_t> put_fragments(Writer& writer, const Extent& object,
                                         std::span<char> buffer, const Attributes& access,
                                         std::optional<std::uint32_t> checksum) {
  std::vector<std::uint32_t> checksums;
  for (const std::string_view fragment : make_fragments(object, buffer)) {
    MemoryPayload payload(fragment);
    writer.put(spec_of_fragment(layout::on_target(object.targets[checksums.size()], object.key),
                                fragment.size(), access),
               payload);
    if (!checksum || object.layout == Layout::coded) checksum = crc32c(fragment);
    checksums.push_back(*checksum);
  }
  return checksums;
}

ObjectWriter::ObjectWriter(const PendingVersion& transfer, std::uint32_t node)
    : placement_(transfer.placement),
      class_(ObjectClass::parse(placement_.object_class)),
      folder_(layout::data_of(transfer.id)),
      node_(node) {}

Sink::WriteMode ObjectWriter::write_mode_of(const Segment& segment) const {
  if (placement_.pack && segment.entry.size <= max_packed_file_bytes)
    return Sink::WriteMode::packed;
  return class_.is_plain() ? Sink::WriteMode::plain : Sink::WriteMode::alone;
}

Extent ObjectWriter::lay_out_object(const Segment& first, std::uint64_t offset,
                                    std::size_t packs_before) const {
  const std::uint64_t piece = offset / max_object_bytes;
  const std::uint64_t pieces = divide_up(part_bytes_for(first.entry.size, false), max_object_bytes);
  std::string key =
      fmt::format("{}objects/{}-{}/{}-{}-{}", folder_, node_, first.ordinal / entries_in_a_folder,
                  first.ordinal, first.part, piece);
  // Packs rotate by a hash of their key: their first ordinals may all be multiples of one number,
  // which would put them all on the same targets.
  std::uint64_t rotation =
      first.ordinal + first.part * (first.length > max_object_bytes ? pieces : 1) + piece;
  if (write_mode_of(first) == Sink::WriteMode::packed) rotation = crc32c(key) + packs_before;
  return lay_out(placement_, std::move(key), node_ + rotation);
}

std::vector<ObjectWriter::Object> ObjectWriter::objects_of(
    const std::vector<const Segment*>& segments) const {
  std::vector<Object> objects;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const Segment& segment = *segments[index];
    for (std::uint64_t offset = 0; offset < segment.length; offset += max_object_bytes) {
      const std::uint64_t length = std::min(max_object_bytes, segment.length - offset);
      if (objects.empty() || objects.back().whole.object.size + length > max_object_bytes) {
        objects.push_back({lay_out_object(segment, offset, objects.size())});
      }
      objects.back().slices.push_back({index, offset, length});
      objects.back().whole.object.size += length;
    }
  }
  return objects;
}

void ObjectWriter::write_objects(Writer& writer, std::span<WrittenSegment* const> written_segments,
                                 const Sources& sources, const Context& context) const {
  std::vector<const Segment*> segments;
  for (WrittenSegment* written : written_segments) {
    segments.push_back(&written->segment);
    written->object_extents.emplace();
  }
  if (write_mode_of(*segments.front()) == Sink::WriteMode::alone &&
      SegmentPayload(*segments.front(), sources, false, &written_segments.front()->hash).is_hole())
    return;

  for (auto& [whole, slices] : objects_of(segments)) {
    const Buffer buffer = context.buffers.acquire(fragment_buffer_bytes(whole), context.stop);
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
      SegmentPayload payload(*segments[index], sources, false, &written_segments[index]->hash);
      for (std::uint64_t done = 0; done < length; done += payload.window_bytes()) {
        const auto window =
            buffer.span().subspan(filled + done, std::min(payload.window_bytes(), length - done));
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

    const std::vector<std::uint32_t> fragment_checksums =
        put_fragments(writer, whole, buffer.span(), access, checksum);
    for (std::size_t index = 0; index < slices.size(); ++index) {
      extents[index].cell_checksums = fragment_checksums;
      written_segments[slices[index].segment]->object_extents.value().push_back(
          std::move(extents[index]));
    }
  }
}

bool ObjectWriter::has_objects(Store& store, const std::vector<Segment>& batch) const {
  std::vector<const Segment*> packed;
  std::vector<Object> objects;
  for (const Segment& segment : batch) {
    if (write_mode_of(segment) == Sink::WriteMode::packed) packed.push_back(&segment);
    // A hole has no object.
    if (write_mode_of(segment) != Sink::WriteMode::alone || segment.entry.attributes.sparse)
      continue;
    std::ranges::move(objects_of({&segment}), std::back_inserter(objects));
  }
  std::ranges::move(objects_of(packed), std::back_inserter(objects));
  return std::ranges::all_of(objects, [&](const Object& object) {
    return std::ranges::all_of(object.whole.targets, [&](std::uint32_t target) {
      const auto found = store.stat(layout::on_target(target, object.whole.key), false);
      return found && found->fingerprint.size == object.whole.fragment_bytes();
    });
  });
}

}  // namespace railyard
