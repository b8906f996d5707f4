#include "transfer/memory_sink.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "data/extents.hpp"
#include "data/segment_payload.hpp"
#include "railyard/file_system.hpp"
#include "railyard/text.hpp"
#include "transfer/validation.hpp"

namespace railyard {
namespace {

// Reading a gap of this size costs less than another request.
constexpr std::uint64_t max_gap_bytes = 64 * kib;

}  // namespace

void require_range_in(std::string_view name, std::uint64_t size, std::uint64_t offset,
                      std::uint64_t bytes) {
  if (offset <= size && bytes <= size - offset) return;
  throw FileError(ErrorKind::invalid,
                  printable(fmt::format("{} has {} bytes, so {} cannot be read from byte {}", name,
                                        size, bytes, offset)),
                  ERANGE);
}

std::span<const MemorySink::Target> MemorySink::Run::targets_in(std::uint64_t begin,
                                                                std::uint64_t end) const {
  const auto first = targets.begin() + (std::ranges::upper_bound(reach, begin) - reach.begin());
  return {first, std::ranges::lower_bound(first, targets.end(), end, {}, &Target::offset)};
}

void MemorySink::add(const Entry& file, const std::vector<Extent>& extents,
                     std::vector<Target> targets, std::string_view name) {
  for (const Target& target : targets) {
    require_range_in(name, file.size, target.offset, target.buffer.size());
    wanted_bytes_ += target.buffer.size();
  }
  std::erase_if(targets, [](const Target& target) { return target.buffer.empty(); });
  std::ranges::sort(targets, {}, &Target::offset);
  // Only a whole block can be checked.
  const std::uint64_t grain =
      std::ranges::any_of(extents, &Extent::is_checked) ? checksum_block_bytes : 1;
  for (auto next = targets.begin(); next != targets.end();) {
    Run& run = runs_.emplace_back(Run{next->offset / grain * grain});
    std::uint64_t to = run.from;
    for (; next != targets.end() && next->offset / grain * grain <= to + max_gap_bytes; ++next) {
      run.targets.push_back(*next);
      run.reach.push_back(std::max(next->end(), run.reach.empty() ? 0 : run.reach.back()));
      to = std::min(divide_up(run.reach.back(), grain) * grain, file.size);
    }
    std::vector<Extent> range = slice_extents(extents, run.from, to);
    for (Extent& extent : range) extent.file_offset -= run.from;
    plan_.add({.path = file.path, .size = to - run.from}, range);
  }
}

void MemorySink::fill_from(const Sources& sources) {
  plan_.close();
  context_.counters.bytes += wanted_bytes_;
  run_transfer({plan_, sources, nullptr, *this}, context_);
}

void MemorySink::consume(const Segment& segment, const Sources& sources, const Context& context) {
  const Run& run = runs_.at(segment.ordinal);
  const std::uint64_t start = run.from + segment.offset;
  const auto targets = run.targets_in(start, start + segment.length);
  SegmentPayload payload(segment, sources, false);
  const bool is_direct = targets.size() == 1 && targets[0].offset <= start &&
                         start + segment.length <= targets[0].end();
  const std::uint64_t window_bytes =
      is_direct ? 0 : std::min(payload.stream_window_bytes(), segment.length);
  // A degraded read copies fragments to the heap, so that much of the budget is set aside.
  const bool is_coded = std::ranges::count(segment.sources, Layout::coded, &Extent::layout) > 0;
  const std::uint64_t bytes = window_bytes + (is_coded ? max_fragmented_object_bytes : 0);
  const Buffer memory = bytes > 0 ? context.buffers.acquire(bytes, context.stop) : Buffer();
  if (is_direct)
    return payload.read(0, targets[0].buffer.subspan(start - targets[0].offset, segment.length));

  payload.stream(
      memory.span().first(window_bytes), [&](std::uint64_t offset, std::string_view read) {
        const std::uint64_t position = start + offset;
        for (const Target& target : run.targets_in(position, position + read.size())) {
          const std::uint64_t from = std::max(position, target.offset);
          if (from < target.end())
            read.copy(&target.buffer[from - target.offset], target.end() - from, from - position);
        }
      });
}

}  // namespace railyard
