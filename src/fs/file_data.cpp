#include "fs/file_data.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "container/gc/edits.hpp"
#include "data/extents.hpp"

namespace railyard::fs {

Status Content::status() const {
  Status status = status_of(view_);
  status.bytes = size();
  if (modified_ns_) status.modified = Timestamp(Duration(*modified_ns_));
  status.changed = std::max(status.changed, Timestamp(Duration(changed_ns_)));
  return status;
}

Content::Reading Content::plan_read(std::uint64_t offset, std::uint64_t bytes) const {
  Reading reading{std::min(bytes, size() - std::min(offset, size()))};
  const std::uint64_t end = offset + reading.bytes;
  if (reading.bytes == 0) return reading;
  bool is_all_staged = false;
  const auto add = [&](const std::shared_ptr<const Chunk>& chunk) {
    Chunk::Ranges ranges = chunk->within(offset, end);
    if (ranges.empty()) return;
    is_all_staged =
        is_all_staged || (ranges.begin()->first == offset && ranges.begin()->second == end);
    reading.staged.emplace_back(chunk, std::move(ranges));
  };
  for (const Sent& sent : sent_) add(sent.chunk);
  for (auto open = open_.lower_bound(Chunk::start_for(offset));
       open != open_.end() && open->first < end; ++open)
    add(open->second);
  if (!is_all_staged) reading.stored = slice_extents(view_.extents, offset, end);
  return reading;
}

std::uint64_t Content::least_epoch(bool of_all) const {
  std::uint64_t least = sent_.empty() ? ~0ULL : 0;
  const auto note = [&](const Extent& extent) {
    least = std::min(least, epoch_of(extent.key).value_or(least));
  };
  if (of_all) std::ranges::for_each(view_.extents, note);
  for (const Edit& edit : edits_) {
    if (!edit.extents.empty()) note(edit.extents.front());
  }
  return least;
}

std::uint64_t Content::written_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [start, chunk] : open_) bytes += chunk->bytes();
  for (const Sent& sent : sent_) bytes += sent.chunk->bytes();
  for (const Edit& edit : edits_) bytes += edit.written_bytes();
  return bytes;
}

std::uint64_t Content::revision() {
  if (!open_.empty() || !sent_.empty()) return 0;
  if (revision_ != 0) return revision_;
  Encoder places;
  places(view_.entry.size);
  for (const Extent& extent : view_.extents)
    places(extent.file_offset, extent.length, extent.key, extent.stored_offset + extent.skip);
  return revision_ = std::hash<std::string>()(places.take()) | 1;
}

void Content::touch(std::int64_t now_ns) {
  modified_ns_ = now_ns;
  changed_ns_ = std::max({now_ns, changed_ns_ + 1, view_.changed_ns + 1});
}

bool Content::write(std::uint64_t offset, std::string_view bytes, std::int64_t now_ns) {
  const std::uint64_t start = Chunk::start_for(offset);
  const auto found = open_.find(start);
  const auto chunk =
      found != open_.end() ? found->second : std::make_shared<Chunk>(staging_, start);
  chunk->write(offset, bytes);
  open_[start] = chunk;
  staged_end_ = std::max(staged_end_, offset + bytes.size());
  touch(now_ns);
  return chunk->bytes() == Staging::slot_bytes;
}

bool Content::adopt(std::shared_ptr<Chunk> chunk, std::uint64_t offset, std::uint64_t bytes,
                    std::int64_t now_ns) {
  if (open_.contains(Chunk::start_for(offset))) {
    std::string copy(bytes, '\0');
    chunk->read(offset, copy);
    return write(offset, copy, now_ns);
  }
  chunk->mark(offset, offset + bytes);
  open_[Chunk::start_for(offset)] = std::move(chunk);
  staged_end_ = std::max(staged_end_, offset + bytes);
  touch(now_ns);
  return bytes == Staging::slot_bytes;
}

void Content::add(Edit edit) {
  // The change time was set by the write. The end of an upload must not look like another change.
  const std::int64_t changed_ns = view_.changed_ns;
  change(view_, edit);
  view_.changed_ns = changed_ns;
  edits_.push_back(std::move(edit));
  revision_ = 0;
}

void Content::truncate(std::uint64_t size, std::int64_t now_ns) {
  for (const auto& [start, chunk] : open_) chunk->truncate(size);
  std::erase_if(open_, [](const auto& open) { return open.second->bytes() == 0; });
  staged_end_ = std::min(staged_end_, size);
  if (size != view_.entry.size) add(truncation_of(view_, size));
  touch(now_ns);
}

void Content::note(const Edit& edit) {
  change(view_, edit);
  if (edit.attributes.modified_ns != Attributes::unknown_time) modified_ns_.reset();
}

void Content::send(const Post& post, std::optional<std::uint64_t> offset) {
  for (auto open = offset ? open_.find(Chunk::start_for(*offset)) : open_.begin();
       open != open_.end();) {
    const auto [upload, position] = post(open->second);
    sent_.push_back({open->second, upload, position});
    open = open_.erase(open);
    if (offset) break;
  }
}

std::vector<std::shared_ptr<Upload>> Content::uploads() const {
  std::vector<std::shared_ptr<Upload>> all;
  for (const Sent& sent : sent_) all.push_back(sent.upload);
  return all;
}

void Content::settle() {
  for (; !sent_.empty() && sent_.front().upload->is_done(); sent_.pop_front()) {
    const Extent& object = sent_.front().upload->await();
    Edit edit{.kind = Edit::Kind::write};
    std::uint64_t position = sent_.front().position;
    for (const auto& [from, to] : sent_.front().chunk->ranges()) {
      edit.extents.push_back(object.slice(position, position + (to - from)));
      edit.extents.back().file_offset = from;
      position += to - from;
    }
    add(std::move(edit));
  }
  if (sent_.empty() && open_.empty()) staged_end_ = 0;
}

std::vector<Edit> Content::take_edits() {
  if (modified_ns_ || !edits_.empty()) {
    const Edit stamp{
        .kind = Edit::Kind::restate,
        .time_ns = changed_ns_,
        .attributes = {.modified_ns = modified_ns_.value_or(Attributes::unknown_time)}};
    change(view_, stamp);
    edits_.push_back(stamp);
  }
  if (sent_.empty() && open_.empty()) modified_ns_.reset();
  for (Edit& edit : edits_) edit.id = view_.id;
  return std::exchange(edits_, {});
}

void Content::rebase(IndexEntry stored) {
  view_ = std::move(stored);
  revision_ = 0;
  for (Edit& edit : std::exchange(edits_, {})) add(std::move(edit));
}

}  // namespace railyard::fs
