#include "fs/file_data.hpp"

#include <algorithm>
#include <tuple>

#include "container/gc/edits.hpp"
#include "data/extents.hpp"

namespace railyard::fs {
namespace {

bool is_appended(const Chunk& chunk) { return chunk.start() >= FileData::first_append_offset; }

bool has_same_bytes(const Extent& one, const Extent& other) {
  const auto place_of = [](const Extent& extent) {
    return std::tuple(extent.file_offset, extent.length, std::string_view(extent.key),
                      extent.stored_offset + extent.skip);
  };
  return place_of(one) == place_of(other);
}

}  // namespace

Status FileData::status() const {
  Status status = status_of(view_);
  status.bytes = size();
  if (modified_ns_) status.modified = Timestamp(Duration(*modified_ns_));
  status.changed = std::max(status.changed, Timestamp(Duration(changed_ns_)));
  return status;
}

FileData::ReadPlan FileData::plan_read(std::uint64_t offset, std::uint64_t bytes) const {
  ReadPlan plan{std::min(bytes, size() - std::min(offset, size()))};
  const std::uint64_t end = offset + plan.bytes;
  if (plan.bytes == 0) return plan;
  bool is_all_staged = false;
  const auto add = [&](const std::shared_ptr<const Chunk>& chunk) {
    const std::uint64_t shift = is_appended(*chunk) ? append_begin_ - size_before_appends() : 0;
    RangeSet ranges;
    for (const auto& [from, to] : chunk->ranges().within(offset + shift, end + shift))
      ranges.add(from - shift, to - shift);
    if (ranges.empty()) return;
    is_all_staged = is_all_staged || ranges.bytes() == plan.bytes;
    plan.staged.push_back({chunk, std::move(ranges), shift});
  };
  for (const UploadingChunk& uploading : uploading_) add(uploading.chunk);
  for (auto open = open_.lower_bound(Chunk::start_for(offset));
       open != open_.end() && open->first < end; ++open)
    add(open->second);
  for (auto open = open_.lower_bound(first_append_offset); open != open_.end(); ++open)
    add(open->second);
  if (!is_all_staged) plan.stored = slice_extents(view_.extents, offset, end);
  return plan;
}

Epochs FileData::epochs(bool of_all) const {
  Epochs all;
  const auto note = [&](const Extent& extent) {
    if (const auto epoch = epoch_of(extent.key)) all.insert(*epoch);
  };
  if (of_all) std::ranges::for_each(view_.extents, note);
  for (const Mutation& mutation : mutations_) {
    if (!mutation.extents.empty()) note(mutation.extents.front());
  }
  return all;
}

std::uint64_t FileData::written_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [start, chunk] : open_) bytes += chunk->bytes();
  for (const UploadingChunk& uploading : uploading_) bytes += uploading.chunk->bytes();
  for (const Mutation& mutation : mutations_) bytes += mutation.written_bytes();
  return bytes;
}

std::uint64_t FileData::revision() {
  if (!open_.empty() || !uploading_.empty()) return 0;
  if (revision_ == 0) revision_ = revision_of(view_);
  return revision_;
}

void FileData::touch(std::int64_t now_ns) {
  modified_ns_ = now_ns;
  changed_ns_ = std::max({now_ns, changed_ns_ + 1, view_.changed_ns + 1});
}

bool FileData::write(std::uint64_t offset, std::string_view bytes, std::int64_t now_ns) {
  const std::uint64_t start = Chunk::start_for(offset);
  const auto found = open_.find(start);
  const auto chunk =
      found != open_.end() ? found->second : std::make_shared<Chunk>(staging_, start);
  chunk->write(offset, bytes);
  open_[start] = chunk;
  touch(now_ns);
  std::uint64_t& end = is_appended(*chunk) ? append_end_ : staged_end_;
  end = std::max(end, offset + bytes.size());
  return is_appended(*chunk) ? end % Staging::slot_bytes == 0
                             : chunk->bytes() == Staging::slot_bytes;
}

bool FileData::adopt_chunk(std::shared_ptr<Chunk> chunk, std::uint64_t offset, std::uint64_t bytes,
                           std::int64_t now_ns) {
  if (open_.contains(Chunk::start_for(offset))) {
    std::string copy(bytes, '\0');
    chunk->read(offset, copy);
    return write(offset, copy, now_ns);
  }
  chunk->mark_written(offset, offset + bytes);
  open_[Chunk::start_for(offset)] = std::move(chunk);
  staged_end_ = std::max(staged_end_, offset + bytes);
  touch(now_ns);
  return bytes == Staging::slot_bytes;
}

void FileData::add(Mutation mutation) {
  // The change time was set by the write. The end of an upload must not look like another change.
  const std::int64_t changed_ns = view_.changed_ns;
  apply_to_entry(view_, mutation);
  view_.changed_ns = changed_ns;
  mutations_.push_back(std::move(mutation));
  revision_ = 0;
}

// A truncation has an offset, and would cut the wrong bytes of an append that has yet to get one.
void FileData::take_back_appends(std::uint64_t size) {
  while (size < view_.entry.size && !mutations_.empty() && mutations_.back().is_append) {
    Extent& appended = mutations_.back().extents.front();
    const std::uint64_t cut = std::min(appended.length, view_.entry.size - size);
    view_.entry.size -= cut;
    view_.extents = slice_extents(view_.extents, 0, view_.entry.size);
    revision_ = 0;
    if (cut == appended.length) {
      mutations_.pop_back();
    } else {
      appended = appended.slice(0, appended.length - cut);
    }
  }
}

void FileData::truncate(std::uint64_t size, std::int64_t now_ns) {
  for (const auto& [start, chunk] : open_) chunk->truncate(size);
  std::erase_if(open_, [](const auto& open) { return open.second->bytes() == 0; });
  staged_end_ = std::min(staged_end_, size);
  take_back_appends(size);
  if (size != view_.entry.size) add(truncation_of(view_, size));
  touch(now_ns);
}

void FileData::apply_attributes(const Mutation& mutation) {
  apply_to_entry(view_, mutation);
  if (mutation.attributes.modified_ns != Attributes::unknown_time) modified_ns_.reset();
}

void FileData::send(const Post& post, std::optional<std::uint64_t> offset) {
  // An append goes to the end that the writes before it have left, so it must not overtake them.
  if (offset >= first_append_offset) offset.reset();
  for (auto open = offset ? open_.find(Chunk::start_for(*offset)) : open_.begin();
       open != open_.end();) {
    const auto [upload, position] = post(open->second);
    uploading_.push_back({open->second, upload, position});
    open = open_.erase(open);
    if (offset) break;
  }
}

std::vector<std::shared_ptr<Upload>> FileData::uploads() const {
  std::vector<std::shared_ptr<Upload>> all;
  for (const UploadingChunk& uploading : uploading_) all.push_back(uploading.upload);
  return all;
}

void FileData::collect_uploads() {
  for (; !uploading_.empty() && uploading_.front().upload->is_done(); uploading_.pop_front()) {
    const Extent& object = uploading_.front().upload->await();
    const Chunk& chunk = *uploading_.front().chunk;
    Mutation mutation{.kind = Mutation::Kind::write, .is_append = is_appended(chunk)};
    if (mutation.is_append) append_begin_ += chunk.bytes();
    std::uint64_t position = uploading_.front().position;
    for (const auto& [from, to] : chunk.ranges()) {
      mutation.extents.push_back(object.slice(position, position + (to - from)));
      mutation.extents.back().file_offset = mutation.is_append ? 0 : from;
      position += to - from;
    }
    add(std::move(mutation));
  }
  if (uploading_.empty() && open_.empty()) staged_end_ = 0;
}

std::vector<Mutation> FileData::take_mutations() {
  if (modified_ns_ || !mutations_.empty()) {
    const Mutation stamp{
        .kind = Mutation::Kind::setattr,
        .time_ns = changed_ns_,
        .attributes = {.modified_ns = modified_ns_.value_or(Attributes::unknown_time)}};
    apply_to_entry(view_, stamp);
    mutations_.push_back(stamp);
  }
  if (uploading_.empty() && open_.empty()) modified_ns_.reset();
  return take_first(mutations_.size());
}

std::vector<Mutation> FileData::take_first(std::size_t count) {
  const auto end = mutations_.begin() + static_cast<std::ptrdiff_t>(count);
  std::vector<Mutation> taken(std::make_move_iterator(mutations_.begin()),
                              std::make_move_iterator(end));
  mutations_.erase(mutations_.begin(), end);
  for (Mutation& mutation : taken) mutation.id = view_.id;
  return taken;
}

void FileData::rebase(IndexEntry stored) {
  const IndexEntry before = std::exchange(view_, std::move(stored));
  revision_ = 0;
  for (Mutation& mutation : std::exchange(mutations_, {})) add(std::move(mutation));
  if (view_.entry.size != before.entry.size ||
      !std::ranges::equal(view_.extents, before.extents, has_same_bytes))
    ++outside_changes_;
}

}  // namespace railyard::fs
