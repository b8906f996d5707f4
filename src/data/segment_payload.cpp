#include "data/segment_payload.hpp"

#include <algorithm>
#include <exception>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/stages.hpp"
#include "data/degraded_read.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

// Local reads are small, to stay in the CPU cache. Remote reads are large, to amortize the request.
constexpr std::uint64_t local_window_bytes = mib;
constexpr std::uint64_t remote_window_bytes = 10 * mib;
constexpr std::size_t max_runs_at_once = remote_window_bytes / checksum_block_bytes;

/// Ends a Reader::stream() from within its sink.
class StreamEnded : public std::exception {};

// The offset of the first block that fails its checksum.
std::optional<std::uint64_t> find_damage(const Extent& extent, std::uint64_t position,
                                         std::string_view bytes) {
  for (std::uint64_t done = 0; done < bytes.size(); done += extent.block_bytes) {
    if (!extent.is_block((position + done) / extent.block_bytes,
                         bytes.substr(done, extent.block_bytes)))
      return position + done;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::vector<std::uint32_t>> recorded_checksums(const Segment& segment) {
  std::vector<std::uint32_t> checksums;
  std::uint64_t covered = 0;
  for (const Extent& extent : segment.sources) {
    if (extent.block_bytes != checksum_block_bytes || extent.length != extent.stored_bytes ||
        extent.file_offset != segment.offset + covered || covered % checksum_block_bytes != 0) {
      return std::nullopt;
    }
    checksums.insert(checksums.end(), extent.checksums.begin(), extent.checksums.end());
    covered += extent.length;
  }
  return covered == segment.length ? std::optional(checksums) : std::nullopt;
}

std::vector<Hash128> recorded_hashes(const Segment& segment) {
  std::vector<Hash128> hashes;
  for (const Extent& extent : segment.sources) {
    if (extent.hashes.empty()) return {};
    hashes.insert(hashes.end(), extent.hashes.begin(), extent.hashes.end());
  }
  return recorded_checksums(segment) ? hashes : std::vector<Hash128>();
}

std::optional<RangeCrcs> range_crcs_for(const Segment& segment, const Sources& sources) {
  const Extent& extent = segment.sources.at(0);
  const auto layout =
      target_of(sources, extent.targets.at(0)).crc_layout(extent.key, extent.object);
  return layout ? std::optional(RangeCrcs(*layout, extent.stored_offset)) : std::nullopt;
}

SegmentPayload::SegmentPayload(const Segment& segment, const Sources& sources, bool take_checksums,
                               SegmentHash* hash)
    : segment_(segment),
      sources_(sources),
      hash_(hash),
      recorded_hashes_(hash != nullptr ? recorded_hashes(segment) : std::vector<Hash128>()),
      checksums_(take_checksums ? divide_up(segment.length, checksum_block_bytes) : 0) {
  // Reads are verified against the recorded checksums, so those need not be computed again.
  if (const auto recorded = take_checksums ? recorded_checksums(segment) : std::nullopt) {
    checksums_.assign(recorded->begin(), recorded->end());
    recorded_ = true;
  }
}

Source& SegmentPayload::source_of(const Extent& extent) const {
  return target_of(sources_, extent.targets.at(0));
}

std::uint64_t SegmentPayload::window_bytes() const {
  const bool local = segment_.sources.empty() || !source_of(segment_.sources[0]).is_remote();
  return local ? local_window_bytes : remote_window_bytes;
}

bool SegmentPayload::is_hole() {
  if (!hole_) {
    hole_ = segment_.entry.attributes.sparse &&
            std::ranges::all_of(segment_.sources, [&](const Extent& extent) {
              bool hole = false;
              if (extent.is_checked()) return false;
              use_reader(extent, [&](Reader& reader) {
                hole = reader.is_hole(extent.stored_offset, extent.length);
              });
              return hole;
            });
  }
  return *hole_;
}

void SegmentPayload::read(std::uint64_t offset, std::span<char> buffer) {
  const std::uint64_t start = segment_.offset + offset;
  std::uint64_t filled = 0;
  struct Overlap {
    const Extent* extent;
    std::uint64_t position;
    std::span<char> room;
  };
  std::vector<Overlap> overlaps;
  for (const Extent& extent : segment_.sources) {
    const std::uint64_t from = std::max(start, extent.file_offset);
    const std::uint64_t to = std::min(start + buffer.size(), extent.file_end());
    if (from >= to) continue;
    std::ranges::fill(buffer.subspan(filled, from - start - filled), '\0');
    overlaps.push_back({&extent, extent.skip + (from - extent.file_offset),
                        buffer.subspan(from - start, to - from)});
    filled = to - start;
  }
  std::ranges::fill(buffer.subspan(filled), '\0');
  // Read object by object, so that finely interleaved writers cost only one read for each block.
  std::ranges::sort(overlaps, {}, [](const Overlap& each) {
    return std::tuple(std::string_view(each.extent->key),
                      each.extent->stored_offset + each.position);
  });
  // Overlaps that may have a block in common form a run. Each run of a remote source is one wait,
  // so those are read together.
  std::vector<std::span<const Overlap>> runs;
  for (const Overlap& overlap : overlaps) {
    const Overlap* last = runs.empty() ? nullptr : &runs.back().back();
    if (last != nullptr && last->extent->key == overlap.extent->key &&
        overlap.extent->stored_offset < last->extent->stored_offset + last->extent->stored_bytes) {
      runs.back() = {runs.back().data(), runs.back().size() + 1};
    } else {
      runs.emplace_back(&overlap, 1);
    }
  }
  const Source* first = runs.size() > 1 ? &source_of(*overlaps.front().extent) : nullptr;
  if (first != nullptr && first->is_remote() && overlaps.front().extent->is_checked()) {
    parallel_for(runs.size(), std::min(first->traits().concurrency, max_runs_at_once),
                 [&](std::size_t index) {
                   SegmentPayload own(segment_, sources_, false);
                   for (const auto& [extent, position, room] : runs[index])
                     own.read_extent(*extent, position, room);
                 });
  } else {
    for (const auto& [extent, position, room] : overlaps) read_extent(*extent, position, room);
  }
  note_read(offset, as_view(buffer));
}

// Whether one request can fetch the segment, and each block can be validated as it arrives. A whole
// plain object does not qualify: its only checksum is the server's, which covers all of it.
bool SegmentPayload::is_one_remote_range() const {
  if (size() <= checksum_block_bytes || segment_.sources.empty()) return false;
  const Extent& first = segment_.sources.front();
  const auto continues_first = [&](const Extent& extent) {
    return extent.targets == first.targets && extent.key == first.key &&
           extent.stored_offset - first.stored_offset == extent.file_offset - first.file_offset;
  };
  if (first.targets.size() != 1 || !first.cell_checksums.empty() || !source_of(first).is_remote() ||
      !source_of(first).is_enabled() || !std::ranges::all_of(segment_.sources, continues_first)) {
    return false;
  }
  return first.is_checked() ? recorded_checksums(segment_).has_value()
                            : first.length == size() && size() < first.object.size;
}

std::uint64_t SegmentPayload::stream_window_bytes() const {
  return is_one_remote_range() ? checksum_block_bytes : window_bytes();
}

void SegmentPayload::stream(std::span<char> window, const WindowSink& sink) {
  const bool streams = window.size() == checksum_block_bytes && is_one_remote_range();
  // After a block that fails its checksum, read() tells damage from a fault in transit.
  for (std::uint64_t offset = streams ? stream_while_valid(window, sink) : 0; offset < size();
       offset += window.size()) {
    const auto piece = window.first(std::min<std::uint64_t>(window.size(), size() - offset));
    read(offset, piece);
    sink(offset, as_view(piece));
  }
}

// Returns how many bytes have reached `sink`.
std::uint64_t SegmentPayload::stream_while_valid(std::span<char> window, const WindowSink& sink) {
  const Extent& first = segment_.sources.front();
  std::uint64_t passed = 0;
  // Kept apart, so that use_reader() does not take the sink's error for the source's.
  std::exception_ptr sink_failure;
  const auto take = [&](std::uint64_t offset, std::string_view block) {
    const std::uint64_t position = segment_.offset + offset;
    const auto extent = std::ranges::upper_bound(segment_.sources, position, {}, &Extent::file_end);
    if (first.is_checked() && find_damage(*extent, position - extent->file_offset, block))
      throw StreamEnded();
    try {
      const StageScope stage(Stage::destination);
      note_read(offset, block);
      sink(offset, block);
    } catch (...) {
      sink_failure = std::current_exception();
      throw StreamEnded();
    }
    passed = offset + block.size();
  };
  try {
    use_reader(first,
               [&](Reader& reader) { reader.stream(first.stored_offset, size(), window, take); });
  } catch (const StreamEnded&) {
    if (sink_failure) std::rethrow_exception(sink_failure);
  }
  return passed;
}

void SegmentPayload::note_read(std::uint64_t offset, std::string_view bytes) {
  if (hash_ != nullptr && !hash_->add(offset, bytes, recorded_hashes_))
    fail_changed(segment_.entry.path);
  if (source_crcs_) source_crcs_->add(offset, bytes);
  if (checksums_.empty() || recorded_) return;
  last_checksum_ = 0;
  for (std::uint64_t done = 0; done < bytes.size(); done += checksum_block_bytes) {
    const std::uint32_t checksum = crc32c(bytes.substr(done, checksum_block_bytes));
    auto& kept = checksums_.at((offset + done) / checksum_block_bytes);
    if (kept.value_or(checksum) != checksum) fail_changed(segment_.entry.path);
    kept = checksum;
    const std::uint64_t length = std::min(checksum_block_bytes, bytes.size() - done);
    last_checksum_ = done == 0 ? checksum : crc32c_join(*last_checksum_, checksum, length);
  }
}

void SegmentPayload::read_extent(const Extent& extent, std::uint64_t position,
                                 std::span<char> buffer) {
  if (!extent.is_checked()) {
    use_reader(extent,
               [&](Reader& reader) { reader.read(extent.stored_offset + position, buffer); });
    return;
  }
  while (!buffer.empty()) {
    const std::uint64_t into_block = position % extent.block_bytes;
    const bool to_the_end = position + buffer.size() == extent.stored_bytes;
    std::uint64_t count = buffer.size() - (to_the_end ? 0 : buffer.size() % extent.block_bytes);
    if (into_block == 0 && count > 0) {
      read_blocks(extent, position, buffer.first(count));
    } else {
      // Only a whole block can be checked.
      count =
          whole_block(extent, position - into_block).copy(buffer.data(), buffer.size(), into_block);
    }
    position += count;
    buffer = buffer.subspan(count);
  }
}

const std::string& SegmentPayload::whole_block(const Extent& extent, std::uint64_t position) {
  const std::size_t number = position / extent.block_bytes;
  const BlockName name{extent.key, extent.stored_offset + position,
                       std::min<std::uint64_t>(extent.block_bytes, extent.stored_bytes - position),
                       extent.checksums.at(number),
                       extent.hashes.empty() ? Hash128{} : extent.hashes.at(number)};
  if (name == last_block_name_) return last_block_;
  last_block_name_.reset();
  last_block_.resize(name.bytes);
  read_blocks(extent, position, last_block_);
  last_block_name_ = name;
  return last_block_;
}

void SegmentPayload::read_blocks(const Extent& extent, std::uint64_t position,
                                 std::span<char> buffer) {
  const auto read_alone = [&] {
    std::optional<std::uint64_t> damage;
    // A second read tells corruption in transit from corruption in the store.
    for (int tries = 0; tries < 2; ++tries) {
      use_reader(extent,
                 [&](Reader& reader) { reader.read(extent.stored_offset + position, buffer); });
      damage = find_damage(extent, position, as_view(buffer));
      if (!damage) return;
    }
    fail_damaged(
        source_of(extent).url(extent.key),
        fmt::format("the block at byte {} fails its checksum", extent.stored_offset + *damage));
  };
  try {
    if (extent.targets.size() == 1) return read_alone();
    read_degraded(extent, sources_, extent.stored_offset + position, buffer,
                  [&] { return !find_damage(extent, position, as_view(buffer)); });
  } catch (const Error& error) {
    // Only a plain file's key names the user's file, so other errors need the path added.
    const bool is_named = extent.cell_checksums.empty() && source_of(extent).is_enabled();
    if (is_named || error.kind() == ErrorKind::cancelled) throw;
    const std::string& path = segment_.entry.path;
    const std::string container = sources_.front()->url("");
    if (path.empty()) fail(error.kind(), "in {}, {}", container, error.what());
    fail(error.kind(), "cannot read {} of {}: {}", path, container, error.what());
  }
}

void SegmentPayload::use_reader(const Extent& extent, const std::function<void(Reader&)>& use) {
  Source& source = source_of(extent);
  const StageScope stage(source.is_remote() ? Stage::other : Stage::source);
  try {
    if (reader_extent_ != &extent) {
      reader_ = source.open(extent.key, extent.object);
      reader_extent_ = &extent;
      if (hash_ != nullptr && !extent.is_checked() && reader_->may_change_unseen())
        hash_->may_change_unseen = true;
    }
    use(*reader_);
  } catch (const Error& error) {
    has_source_failed_ = true;
    const bool missing = error.kind() == ErrorKind::not_found;
    if (!missing && error.kind() != ErrorKind::source_changed) throw;
    if (!extent.is_checked()) fail_changed(source.url(extent.key));
    fail_damaged(source.url(extent.key),
                 missing ? "it is missing"
                         : fmt::format("its size is not the {} bytes saved", extent.object.size));
  }
}

void SegmentPayload::read_through(const Context& context) {
  const Buffer window = context.buffers.acquire(
      std::min({size(), stream_window_bytes(), context.buffers.fair_bytes()}), context.stop);
  stream(window.span(), [&](std::uint64_t, std::string_view) { throw_if_stopped(context.stop); });
}

bool SegmentPayload::read_through(
    const Context& context, const std::function<bool(std::uint64_t, std::string_view)>& visit) {
  const std::uint64_t window = std::min({size(), window_bytes(), context.buffers.fair_bytes()});
  const Buffer buffer = context.buffers.acquire(window, context.stop);
  for (std::uint64_t offset = 0; offset < size(); offset += window) {
    throw_if_stopped(context.stop);
    const auto piece = buffer.span().first(std::min(window, size() - offset));
    read(offset, piece);
    if (!visit(offset, as_view(piece))) return false;
  }
  return true;
}

std::vector<std::uint32_t> SegmentPayload::checksums(const Context& context) {
  if (std::ranges::any_of(checksums_, std::logical_not())) read_through(context);
  std::vector<std::uint32_t> result;
  result.reserve(checksums_.size());
  for (const auto& checksum : checksums_) result.push_back(checksum.value());
  return result;
}

void SegmentPayload::take_source_crcs() { source_crcs_ = range_crcs_for(segment_, sources_); }

std::vector<std::uint64_t> SegmentPayload::source_crcs() const {
  return source_crcs_ ? source_crcs_->values() : std::vector<std::uint64_t>();
}

ObjectMetadata SegmentPayload::metadata() {
  ObjectMetadata found;
  use_reader(segment_.sources.at(0), [&](Reader& reader) { found = reader.metadata(); });
  return found;
}

}  // namespace railyard
