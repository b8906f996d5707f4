#include "container/ops/compare.hpp"

#include <algorithm>
#include <atomic>

#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "transfer/match.hpp"

namespace railyard {
namespace {

constexpr std::size_t segments_compared_at_once = 1024;

class VersionComparison {
 public:
  VersionComparison(const Sources& sources, Store& store, const TreeRef& tree,
                    const Context& context)
      : sources_(sources), store_(store), index_(store, tree), context_(context) {}

  /// Takes segments in the plan's order. Returns whether more could still change the result.
  bool add(Segment segment) {
    try {
      if (segment.part == 0) file_ = index_.find(segment.entry.path);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      found_ = Comparison::damaged;
      return false;
    }
    if (!file_ || file_->entry.size != segment.entry.size) {
      found_ = Comparison::different;
      return false;
    }
    Segment stored = same_range_of(*file_, segment);
    waiting_.emplace_back(std::move(segment), std::move(stored));
    return waiting_.size() < segments_compared_at_once || result() != Comparison::different;
  }

  Comparison result() {
    const std::size_t concurrency =
        std::max(concurrency_for(sources_), concurrency_for(store_.with_targets()));
    parallel_for(waiting_.size(), concurrency, [&](std::size_t index) {
      if (found_ == Comparison::different) return;
      const auto& [segment, stored] = waiting_[index];
      const Comparison one = compare_segment(segment, sources_, stored, store_, context_);
      for (Comparison known = found_; known < one && !found_.compare_exchange_weak(known, one);) {
      }
      context_.counters.skipped_bytes += segment.length;
    });
    waiting_.clear();
    return found_;
  }

 private:
  const Sources& sources_;
  Store& store_;
  IndexReader index_;
  const Context& context_;
  std::optional<IndexEntry> file_;
  std::vector<std::pair<Segment, Segment>> waiting_;
  std::atomic<Comparison> found_ = Comparison::same;
};

}  // namespace

Segment same_range_of(const IndexEntry& stored, const Segment& segment) {
  Segment range{.entry = stored.entry, .offset = segment.offset, .length = segment.length};
  const std::uint64_t end = range.offset + range.length;
  for (auto extent = std::ranges::upper_bound(stored.extents, range.offset, {}, &Extent::file_end);
       extent != stored.extents.end() && extent->file_offset < end; ++extent) {
    range.sources.push_back(extent->slice(range.offset, end));
  }
  return range;
}

bool checksums_differ(const Segment& stored, const std::vector<std::uint32_t>& checksums) {
  const auto recorded = recorded_checksums(stored);
  return recorded && *recorded != checksums;
}

Comparison compare_segment(const Segment& segment, const Sources& sources, const Segment& stored,
                           Store& store, const Context& context) {
  try {
    return have_same_bytes(segment, sources, stored, store.with_targets(), context)
               ? Comparison::same
               : Comparison::different;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
  }
  // The stored bytes are lost, but what the index says of them may still show a difference.
  SegmentHash hash;
  SegmentPayload payload(segment, sources, true, &hash);
  if (checksums_differ(stored, payload.checksums(context))) return Comparison::different;
  const std::vector<Hash128> recorded = recorded_hashes(stored);
  return !recorded.empty() && hash.covers(segment.length) && hash.block_hashes() != recorded
             ? Comparison::different
             : Comparison::damaged;
}

Comparison compare_with_version(const Plan& plan, const Sources& sources, Store& store,
                                const TreeRef& tree, const Context& context,
                                const std::function<bool(const std::string&)>& is_wanted) {
  // Bytes count as skipped only while they are compared, so that progress shows.
  const std::uint64_t skipped_before = context.counters.skipped_bytes;
  VersionComparison comparison(sources, store, tree, context);
  bool goes_on = true;
  for (std::size_t batch = 0; goes_on && batch < plan.batch_count(); ++batch) {
    for (Segment& segment : plan.batch(batch)) {
      if (goes_on && segment.length > 0 && (!is_wanted || is_wanted(segment.entry.path)))
        goes_on = comparison.add(std::move(segment));
    }
  }
  const Comparison result = comparison.result();
  context.counters.skipped_bytes = skipped_before;
  return result;
}

}  // namespace railyard
