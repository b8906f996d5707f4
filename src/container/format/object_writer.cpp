#include "container/format/object_writer.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "data/segment_payload.hpp"
#include "store/access.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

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

// A source checks an object against its MD5 only if one read covers all of it.
bool is_read_at_once(const Segment& segment, const Sources& sources) {
  return segment.parts == 1 && segment.length > ObjectWriter::max_object_bytes &&
         is_plain_object(segment, sources);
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

void describe_copies(Extent& object, std::uint32_t checksum, const Hash128& hash) {
  object.cell_checksums.assign(object.targets.size(), checksum);
  object.cell_hashes.assign(object.targets.size(), hash);
}

void put_fragments(Writer& writer, Extent& object, std::span<char> buffer,
                   const Attributes& access) {
  const std::vector<std::string_view> fragments = make_fragments(object, buffer);
  if (object.layout == Layout::replicated && object.cell_checksums.empty())
    describe_copies(object, crc32c(fragments.front()), fragment_hash(fragments.front()));
  for (std::size_t number = 0; number < fragments.size(); ++number) {
    const std::string_view fragment = fragments[number];
    MemoryPayload payload(fragment);
    writer.put(spec_of_fragment(layout::on_target(object.targets[number], object.key),
                                fragment.size(), access),
               payload);
    if (object.layout == Layout::replicated) continue;
    object.cell_checksums.push_back(crc32c(fragment));
    object.cell_hashes.push_back(fragment_hash(fragment));
  }
}

/// One block of a file, on its way into an object.
struct ObjectWriter::Block {
  WrittenSegment* owner = nullptr;
  std::uint64_t file_offset = 0;
  std::uint64_t length = 0;
  std::uint64_t position = 0;  ///< In the buffer.
  Hash128 hash;
  std::uint32_t checksum = 0;
  std::optional<Extent> shared;  ///< Where the parent has it, if it is not sent.
};

ObjectWriter::ObjectWriter(Store& store, const PendingVersion& transfer, std::uint32_t node)
    : placement_(transfer.placement),
      class_(ObjectClass::parse(placement_.object_class)),
      folder_(layout::data_of(transfer.id)),
      node_(node),
      parent_(transfer.parent ? std::make_unique<ParentBlocks>(store, transfer) : nullptr) {}

Sink::WriteMode ObjectWriter::write_mode_of(const Segment& segment) const {
  if (placement_.pack && segment.entry.size <= max_packed_file_bytes)
    return Sink::WriteMode::packed;
  return class_.is_plain() && !placement_.incremental ? Sink::WriteMode::plain
                                                      : Sink::WriteMode::alone;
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

  const Segment& first = *segments.front();
  if (first.parts > 1 && is_plain_object(first, sources))
    written_segments.front()->source_crcs = range_crcs_for(first, sources);

  const std::vector<Object> objects = objects_of(segments);
  const auto write = [&](const Object& object, std::span<char> buffer) {
    std::vector<Block> blocks = read_blocks(object, written_segments, sources, buffer, context);
    add_extents(put_blocks(writer, object.whole, blocks, buffer), blocks);
  };
  if (!is_read_at_once(first, sources)) {
    for (const Object& object : objects)
      write(object,
            context.buffers.acquire(fragment_buffer_bytes(object.whole), context.stop).span());
    return;
  }

  // The read ends at the buffer's end, so that the first object has room for its parity once it is
  // moved to the start. Each later one is no larger, and takes its place.
  const std::uint64_t room = fragment_buffer_bytes(objects.front().whole);
  const Buffer buffer =
      context.buffers.acquire(room - max_object_bytes + first.length, context.stop);
  const std::span<char> whole = buffer.span().last(first.length);
  SegmentPayload(first, sources, false, &written_segments.front()->hash).read(0, whole);
  for (const Object& object : objects) {
    const Slice& slice = object.slices.front();
    std::memmove(buffer.span().data(), &whole[slice.offset], slice.length);
    write(object, buffer.span().first(room));
  }
}

// Reads the object's slices into `buffer`, back to back, and decides which blocks to share. The
// slice of a segment that is_read_at_once() is there already.
std::vector<ObjectWriter::Block> ObjectWriter::read_blocks(
    const Object& object, std::span<WrittenSegment* const> written_segments, const Sources& sources,
    std::span<char> buffer, const Context& context) const {
  std::vector<Block> blocks;
  std::map<std::string, std::uint64_t> shared_bytes;
  std::uint64_t filled = 0;
  for (const auto& [index, offset, length] : object.slices) {
    throw_if_stopped(context.stop);
    WrittenSegment& written = *written_segments[index];
    const std::uint64_t start = written.segment.offset + offset;
    const std::vector<Extent> earlier =
        parent_ ? parent_->extents_of(written.segment, start, start + length)
                : std::vector<Extent>();
    SegmentPayload payload(written.segment, sources, false, &written.hash);
    for (std::uint64_t done = 0; done < length;) {
      const std::uint64_t end = std::min(done + payload.window_bytes(), length);
      if (!is_read_at_once(written.segment, sources))
        payload.read(offset + done, buffer.subspan(filled + done, end - done));
      for (; done < end; done += blocks.back().length) {
        Block& block = blocks.emplace_back(
            Block{&written, start + done, std::min(checksum_block_bytes, end - done), filled + done,
                  written.hash.of_block((offset + done) / checksum_block_bytes)});
        block.checksum = crc32c(as_view(buffer.subspan(block.position, block.length)));
        block.shared = find_block(earlier, block.file_offset, block.length, block.hash);
        if (block.shared) shared_bytes[block.shared->key] += block.length;
      }
    }
    if (written.source_crcs)
      written.source_crcs->add(offset, as_view(buffer.subspan(filled, length)));
    filled += length;
  }
  // Sending the rest of a mostly dead object again lets it be freed, and keeps reads large.
  for (Block& block : blocks) {
    if (block.shared && !is_judged_by_folder(*block.shared, block.owner->segment.entry) &&
        2 * shared_bytes.at(block.shared->key) < block.shared->object.size)
      block.shared.reset();
  }
  return blocks;
}

// Moves the blocks that are not shared to the start of `buffer`, and writes them as `object`.
Extent ObjectWriter::put_blocks(Writer& writer, Extent object, std::vector<Block>& blocks,
                                std::span<char> buffer) const {
  std::vector<std::uint32_t> checksums;
  std::vector<Hash128> hashes;
  std::uint64_t size = 0;
  bool is_in_whole_blocks = true;
  Attributes access;
  for (Block& block : blocks) {
    if (block.shared) continue;
    if (block.position != size) std::memmove(&buffer[size], &buffer[block.position], block.length);
    is_in_whole_blocks = is_in_whole_blocks && size % checksum_block_bytes == 0;
    block.position = std::exchange(size, size + block.length);
    checksums.push_back(block.checksum);
    hashes.push_back(block.hash);
    access = common_access(access, block.owner->segment.access());
  }
  if (size == 0) return object;

  object.object.size = size;
  // Which blocks an incremental transfer sends depends on their bytes, not on the plan alone.
  if (placement_.incremental) object.key += '-' + to_hex(bytes_of(hash_of_list(hashes)));
  if (object.layout == Layout::replicated && is_in_whole_blocks) {
    describe_copies(object, crc32c_of_blocks(checksums, checksum_block_bytes, size),
                    hash_of_list(hashes));
  }
  put_fragments(writer, object, buffer, access);
  return object;
}

// Gives each block's segment an extent for it, or extends the last one.
void ObjectWriter::add_extents(const Extent& object, std::span<const Block> blocks) {
  for (const Block& block : blocks) {
    Extent extent = block.shared.value_or(object);
    if (block.shared) {
      block.owner->shared_bytes += block.length;
    } else {
      extent.file_offset = block.file_offset;
      extent.length = extent.stored_bytes = block.length;
      extent.stored_offset = block.position;
      extent.block_bytes = checksum_block_bytes;
      extent.checksums.assign(1, block.checksum);
      extent.hashes = {block.hash};
    }
    std::vector<Extent>& extents = block.owner->object_extents.value();
    if (extents.empty() || extents.back().key != extent.key ||
        extents.back().stored_offset + extents.back().stored_bytes != extent.stored_offset) {
      extents.push_back(std::move(extent));
      continue;
    }
    Extent& last = extents.back();
    last.length = last.stored_bytes += block.length;
    last.checksums.push_back(block.checksum);
    last.hashes.push_back(block.hash);
  }
}

bool ObjectWriter::has_objects(Store& store, const std::vector<Segment>& batch) const {
  if (placement_.incremental) return true;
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
