// The calls of FsSession that take open files.

#include <algorithm>
#include <cerrno>

#include "data/extents.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t largest_size = INT64_MAX;
// A write may need several tries, as other threads can take the staging space that it has freed.
constexpr int most_refusals_of_space = 16;

}  // namespace

void Volume::bring_up_to_date(Node& node) {
  if (node.generation != generation_) on_draft([&] { catch_up(node); });
}

std::uint64_t Volume::revision(const NodePtr& node) {
  bring_up_to_date(*node);
  const std::lock_guard own(node->mutex);
  return node->content.revision();
}

Status Volume::status(const NodePtr& node) {
  bring_up_to_date(*node);
  const std::lock_guard own(node->mutex);
  return node->content.status();
}

std::size_t Volume::read(const NodePtr& node, std::uint64_t offset, std::span<char> buffer,
                         const std::pair<std::uint64_t, std::uint64_t>& ahead) {
  for (bool again = false;; again = true) {
    const Instant began = context_.runtime.now();
    bring_up_to_date(*node);
    Lock own(node->mutex);
    const Content::Reading reading = node->content.plan_read(offset, buffer.size());
    const std::vector<Extent> later =
        slice_extents(node->content.extents(), ahead.first, ahead.second);
    own.unlock();

    blocks_.fetch_ahead(later);
    try {
      blocks_.read(reading.stored, offset, buffer.first(reading.bytes));
    } catch (const Error& error) {
      // The extents may be out of date: overwritten long ago, and garbage collected since.
      if (error.kind() != ErrorKind::damaged || again) throw;
      witness_.require_now();
      refresh(began);
      continue;
    }
    for (const auto& [chunk, ranges] : reading.staged) {
      for (const auto& [from, to] : ranges)
        chunk->read(from, buffer.subspan(from - offset, to - from));
    }
    return reading.bytes;
  }
}

std::vector<NodePtr> Volume::all_nodes(bool only_due) {
  const std::lock_guard lock(mutex_);
  std::vector<NodePtr> nodes;
  for (const auto& [path, node] : nodes_) {
    if (node->is_due || !only_due) nodes.push_back(node);
  }
  if (!only_due) nodes.insert(nodes.end(), orphans_.begin(), orphans_.end());
  return nodes;
}

std::uint64_t Volume::uncommitted_bytes() {
  const std::lock_guard lock(mutex_);
  std::uint64_t bytes = 0;
  for (const Edit& edit : edits_) bytes += edit.written_bytes();
  for (const auto& [path, node] : nodes_) {
    const std::lock_guard own(node->mutex);
    bytes += node->content.written_bytes();
  }
  return bytes;
}

// With write_back, a close commits later. Queue the file as it was closed before it changes again,
// so that the commit does not include half of the next rewrite.
void Volume::keep_closed_state(const NodePtr& node) {
  if (node->is_due && options_.commits == CommitPolicy::write_back) push({node}, true);
}

void Volume::make_room() {
  // First wait for the uploads under way. Upload partly filled chunks only if that is not enough.
  for (bool sends = false; staging_.used_bytes() >= options_.staging_bytes; sends = true) {
    const std::vector<NodePtr> nodes = all_nodes();
    if (sends) return upload(nodes);
    for (const NodePtr& node : nodes) {
      Lock own(node->mutex);
      for (const auto& upload : node->content.uploads()) {
        own.unlock();
        upload->await();
        own.lock();
        node->content.settle();
        if (staging_.used_bytes() < options_.staging_bytes) return;
      }
    }
  }
}

// The caller holds the inode's lock.
void Volume::send(const NodePtr& node, std::uint64_t offset) {
  Uploader::Posting posting(uploader_);
  node->content.send(std::ref(posting), offset);
  node->content.settle();
  wake_tender();
}

// `step` runs under the inode's lock, and returns whether it has filled the chunk at `offset`.
void Volume::stage(const NodePtr& node, std::uint64_t offset, const std::function<bool()>& step) {
  for (int refusals = 0;; upload(all_nodes())) {
    try {
      const std::lock_guard own(node->mutex);
      if (step()) send(node, offset);
      return;
    } catch (const Error& error) {
      // The staging disk may fill up before `staging_bytes` is reached. Uploading frees space on
      // it.
      if (error.kind() != ErrorKind::no_space || ++refusals > most_refusals_of_space) throw;
    }
  }
}

void Volume::write(const NodePtr& node, std::uint64_t offset, std::string_view bytes) {
  if (offset > largest_size || bytes.size() > largest_size - offset)
    refuse(EFBIG, "write", "an open file");
  keep_closed_state(node);
  allowance_.take(bytes.size());
  while (!bytes.empty()) {
    make_room();
    const std::string_view part =
        bytes.substr(0, Staging::slot_bytes - offset % Staging::slot_bytes);
    stage(node, offset, [&] { return node->content.write(offset, part, now_ns()); });
    offset += part.size();
    bytes.remove_prefix(part.size());
  }
}

std::shared_ptr<Chunk> Volume::lend(const NodePtr& node, std::uint64_t offset) {
  if (offset > largest_size - Staging::slot_bytes) refuse(EFBIG, "write", "an open file");
  keep_closed_state(node);
  allowance_.take(Staging::slot_bytes - offset % Staging::slot_bytes);
  make_room();
  return std::make_shared<Chunk>(staging_, Chunk::start_for(offset));
}

void Volume::adopt(const NodePtr& node, const std::shared_ptr<Chunk>& chunk, std::uint64_t offset,
                   std::uint64_t bytes) {
  if (bytes > 0)
    stage(node, offset, [&] { return node->content.adopt(chunk, offset, bytes, now_ns()); });
}

void Volume::truncate(const NodePtr& node, std::uint64_t size) {
  if (size > largest_size) refuse(EFBIG, "truncate", "an open file");
  keep_closed_state(node);
  bring_up_to_date(*node);
  Lock own(node->mutex);
  for (node->content.settle(); !node->content.uploads().empty(); node->content.settle()) {
    const auto upload = node->content.uploads().front();
    own.unlock();
    upload->await();
    own.lock();
  }
  node->content.truncate(size, now_ns());
}

void Volume::upload(const std::vector<NodePtr>& nodes) {
  std::vector<std::shared_ptr<Upload>> uploads;
  {
    Uploader::Posting posting(uploader_);
    for (const NodePtr& node : nodes) {
      const std::lock_guard own(node->mutex);
      posting.begin_file();
      node->content.send(std::ref(posting));
      std::ranges::move(node->content.uploads(), std::back_inserter(uploads));
    }
  }
  if (!uploads.empty()) wake_tender();
  for (const auto& upload : uploads) upload->await();
  for (const NodePtr& node : nodes) {
    const std::lock_guard own(node->mutex);
    node->content.settle();
  }
}

void Volume::push(const std::vector<NodePtr>& nodes, bool only_due) {
  std::vector<NodePtr> kept = nodes;
  Lock lock(mutex_);
  std::erase_if(kept, [](const NodePtr& node) { return node->is_removed; });
  std::map<NodePtr, std::uint64_t> flushes;
  for (const NodePtr& node : kept) flushes[node] = node->flushes;
  lock.unlock();
  upload(kept);

  lock.lock();
  for (const NodePtr& node : kept) {
    if (node->is_removed || (only_due && !node->is_due)) continue;
    Lock own(node->mutex);
    std::vector<Edit> edits = node->content.take_edits();
    node->is_due = node->is_due && node->flushes != flushes[node] && node->content.is_dirty();
    own.unlock();
    for (Edit& edit : edits) edit.path = node->path;
    // Queue the mutations before anything can fail. If the overlay cannot apply them now, it is
    // rebuilt from the queue when next needed.
    edits_.insert(edits_.end(), edits.begin(), edits.end());
    if (!edits.empty()) node->last_edit = last_edit();
    try {
      for (const Edit& edit : draft_ ? edits : std::vector<Edit>()) draft_->apply(edit);
    } catch (const Error&) {
      draft_.reset();
    }
    if (!edits.empty() && node->openings == 0) owes_commit_ = true;
    forget_if_unused(node);
  }
}

void Volume::sync(const NodePtr& node) {
  push({node});
  if (options_.commits == CommitPolicy::on_request) return;
  Lock lock(mutex_);
  if (node->is_removed) return;
  lock.unlock();
  try {
    commit();
  } catch (const Error&) {
    owes_commit_ = true;
    throw;
  }
  lock.lock();
  // The error is kept until the last release. If it were reported only once, a forked child's close
  // could swallow it.
  const int code = node->conflict;
  if (code == 0) return;
  const std::lock_guard own(node->mutex);
  unreported_.erase(true_id(node->content.id()));
  refuse(code, code == EEXIST ? "create" : "commit the writes to", node->path);
}

void Volume::flush(const NodePtr& node) {
  Lock lock(mutex_);
  Lock own(node->mutex);
  const bool is_dirty = node->content.is_dirty();
  own.unlock();
  if (node->is_removed || (!is_dirty && !has_edits(*node) && node->conflict == 0)) return;
  node->is_due = is_dirty;
  ++node->flushes;
  wake_tender();
  lock.unlock();
  if (options_.commits == CommitPolicy::on_close) sync(node);
}

void Volume::forget_if_unused(const NodePtr& node) {
  const std::lock_guard own(node->mutex);
  if (node->openings > 0) return;
  std::erase(orphans_, node);
  node->conflict = 0;
  node->is_due = node->content.is_dirty();
  if (!node->is_due && !node->is_removed) unlist(node);
}

void Volume::release(const NodePtr& node) {
  const std::lock_guard lock(mutex_);
  --node->openings;
  forget_if_unused(node);
  if (node->openings > 0 || (!node->is_due && !has_edits(*node))) return;
  owes_commit_ = true;
  wake_tender();
}

}  // namespace railyard::fs
