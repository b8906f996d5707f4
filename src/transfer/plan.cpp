#include "transfer/plan.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/access.hpp"
#include "transfer/validation.hpp"

namespace railyard {
namespace {

// Batches should be many: a kill loses those in flight, and each worker of the largest crew should
// get one.
constexpr std::uint64_t batches_wanted = 4096;
constexpr std::uint64_t min_remote_batch_bytes = 4 * mib;
constexpr std::uint64_t min_local_batch_bytes = 16 * mib;
constexpr std::uint64_t max_batch_bytes = 256 * mib;
constexpr std::uint64_t min_batch_segments = 64;
constexpr std::uint64_t max_batch_segments = 512;
constexpr std::uint64_t max_batch_extents = 16'384;
constexpr std::uint64_t max_batch_attribute_bytes = mib;

constexpr std::string_view plan_name = "the plan";

}  // namespace

Plan::Plan(Head head, FrameSource frames, ProgressCounters& counters)
    : head_(std::move(head)), frames_(std::move(frames)), counters_(counters) {
  counters.files = head_.files;
  counters.bytes = head_.bytes;
  counters.planned = true;
}

void Plan::set_archive() {
  head_.archive = true;
  // Work that was done without it must not be resumed with it.
  running_digest_.add("archive");
}

void Plan::add(const Entry& entry, const std::vector<Extent>& extents) {
  if (entry.type == FileType::file) {
    ++head_.files;
    ++counters_.files;
  }
  head_.bytes += entry.size;
  counters_.bytes += entry.size;

  const std::uint64_t full_bytes =
      std::clamp(head_.bytes / batches_wanted,
                 remote_ ? min_remote_batch_bytes : min_local_batch_bytes, max_batch_bytes);
  const std::uint64_t full_count = std::clamp(entries_ / 2, min_batch_segments, max_batch_segments);
  std::erase_if(folders_above_,
                [&](const Entry& folder) { return !entry.path.starts_with(folder.path); });
  Attributes access = entry.attributes;
  for (const Entry& folder : folders_above_) access = access_through(access, folder.attributes);
  if (entry.type == FileType::folder) folders_above_.push_back(entry);

  const auto take = [&](Segment segment) {
    segment.reachable_mode = access.mode;
    segment.ordinal = entries_;
    open_bytes_ += segment.length;
    open_extents_ += segment.sources.size();
    for (const auto& [name, value] : entry.extended_attributes)
      open_attribute_bytes_ += name.size() + value.size();
    open_batch_.push_back(std::move(segment));
    if (open_bytes_ >= full_bytes || open_batch_.size() >= full_count ||
        open_extents_ >= max_batch_extents || open_attribute_bytes_ >= max_batch_attribute_bytes)
      close_batch();
  };
  if (head_.archive && !entry.hard_link.empty() && entry.hard_link != entry.path) {
    ++head_.hard_links;
    take({.entry = entry, .is_hard_link = true});
  } else {
    cut_into_segments(entry, extents, remote_, take);
  }
  ++entries_;
}

void Plan::close_batch() {
  const std::string encoded = encode(open_batch_);
  if (encoded.size() > max_frame_bytes) {
    const auto ranges = [](const Segment& segment) { return segment.sources.size(); };
    fail(ErrorKind::failed,
         "{} was written in too many separate ranges to be planned; read it with railyard cat or "
         "through a mount, and write it anew",
         std::ranges::max_element(open_batch_, {}, ranges)->entry.path);
  }
  batches_.append(to_frame(encoded));
  // Whether a file looks sparse follows from its count of blocks, which lags on many file systems.
  bool has_sparse = false;
  for (Segment& segment : open_batch_)
    has_sparse = std::exchange(segment.entry.attributes.sparse, false) || has_sparse;
  running_digest_.add(has_sparse ? encode(open_batch_) : encoded);
  has_folders_.push_back(std::ranges::any_of(
      open_batch_, [](const Segment& segment) { return segment.entry.type == FileType::folder; }));
  ++head_.batches;
  head_.segments += open_batch_.size();
  open_batch_.clear();
  open_bytes_ = open_extents_ = open_attribute_bytes_ = 0;
}

void Plan::close() {
  if (!open_batch_.empty() || head_.batches == 0) close_batch();
  head_.digest = to_hex(running_digest_.finish().substr(0, 16));
  counters_.planned = true;
}

std::string Plan::frame_of(std::size_t batch) const {
  return frames_ ? frames_(batch) : batches_.at(batch);
}

std::vector<Segment> Plan::batch(std::size_t index) const {
  if (index >= batch_count()) fail_damaged(plan_name, "a file in it lacks parts");
  const std::string frame = frame_of(index);
  auto segments = read_bookkeeping(
      plan_name, [&] { return parse_batch(from_frame(frame, plan_name), plan_name); });
  if (segments.empty() && segment_count() > 0) fail_damaged(plan_name, "a batch in it is empty");
  return segments;
}

std::vector<Segment> Plan::whole_file(std::size_t index, const Segment& segment) const {
  if (segment.parts == 1) return {segment};
  const auto starts_inside = [&](const Segment& first) {
    return first.ordinal == segment.ordinal && first.part > 0;
  };
  while (starts_inside(batch(index).front())) --index;
  std::vector<Segment> segments;
  while (segments.size() < segment.parts) {
    for (Segment& other : batch(index++)) {
      if (other.ordinal == segment.ordinal) segments.push_back(std::move(other));
    }
  }
  return segments;
}

void Plan::for_each_folder(const std::function<void(const Entry&)>& visit) const {
  for (std::size_t index = batch_count(); index-- > 0;) {
    if (!frames_ && !has_folders_[index]) continue;
    const std::vector<Segment> segments = batch(index);
    std::for_each(segments.rbegin(), segments.rend(), [&](const Segment& segment) {
      if (segment.entry.type == FileType::folder) visit(segment.entry);
    });
  }
}

}  // namespace railyard
