// The calls of FsSession that take open files.

#include <algorithm>
#include <cerrno>

#include "data/extents.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t max_file_bytes = INT64_MAX;
// A write may need several tries, as other threads can take the staging space that it has freed.
constexpr int max_no_space_retries = 16;
// Up to this size a request costs more than its bytes.
constexpr std::uint64_t max_small_file_bytes = 64 * kib;

bool is_small(Inode& inode) {
  const std::lock_guard own(inode.mutex);
  return inode.data.written_bytes() <= max_small_file_bytes;
}

}  // namespace

void FsSession::bring_up_to_date(Inode& inode) {
  require_unfenced(inode);
  if (inode.generation != generation_) with_overlay([&] { catch_up(inode); });
}

std::uint64_t FsSession::revision(const InodePtr& inode) {
  bring_up_to_date(*inode);
  const std::lock_guard own(inode->mutex);
  return inode->data.revision();
}

std::uint64_t FsSession::outside_changes(const InodePtr& inode, std::optional<Instant> since) {
  if (since) {
    refresh(*since);
    with_overlay([&] { follow_rename(inode); });
  }
  bring_up_to_date(*inode);
  const std::lock_guard own(inode->mutex);
  return inode->data.outside_changes();
}

Status FsSession::status(const InodePtr& inode) {
  bring_up_to_date(*inode);
  const std::lock_guard own(inode->mutex);
  Status status = inode->data.status();
  if (inode->is_removed || inode->is_missing) status.links = 0;
  return status;
}

std::size_t FsSession::read(const InodePtr& inode, std::uint64_t offset, std::span<char> buffer,
                            const std::pair<std::uint64_t, std::uint64_t>& ahead) {
  for (bool again = false;; again = true) {
    const Instant began = context_.runtime.now();
    bring_up_to_date(*inode);
    Lock own(inode->mutex);
    const FileData::ReadPlan plan = inode->data.plan_read(offset, buffer.size());
    const std::vector<Extent> later =
        slice_extents(inode->data.extents(), ahead.first, ahead.second);
    own.unlock();

    blocks_.fetch_ahead(later);
    try {
      blocks_.read(plan.stored, offset, buffer.first(plan.bytes));
    } catch (const Error& error) {
      // The extents may be out of date: overwritten long ago, and garbage collected since.
      if (error.kind() != ErrorKind::damaged || again) throw;
      refresh(began);
      continue;
    }
    for (const auto& [chunk, ranges, shift] : plan.staged) {
      for (const auto& [from, to] : ranges)
        chunk->read(from + shift, buffer.subspan(from - offset, to - from));
    }
    return plan.bytes;
  }
}

std::vector<InodePtr> FsSession::all_inodes(bool only_pending) {
  const std::lock_guard lock(mutex_);
  std::vector<InodePtr> inodes;
  for (const auto& [path, inode] : inodes_) {
    if (inode->commit_pending || !only_pending) inodes.push_back(inode);
  }
  if (!only_pending) inodes.insert(inodes.end(), orphans_.begin(), orphans_.end());
  return inodes;
}

std::uint64_t FsSession::uncommitted_bytes() {
  const std::lock_guard lock(mutex_);
  std::uint64_t bytes = 0;
  for (const Mutation& mutation : mutations_) bytes += mutation.written_bytes();
  for (const auto& [path, inode] : inodes_) {
    const std::lock_guard own(inode->mutex);
    bytes += inode->data.written_bytes();
  }
  for (const InodePtr& inode : orphans_) {
    const std::lock_guard own(inode->mutex);
    if (inode->unnamed) bytes += inode->data.written_bytes();
  }
  return bytes;
}

void FsSession::prepare_to_write(const InodePtr& inode) {
  require_unfenced(*inode);
  // With write_back, a close commits later. Queue the file as it was closed before it changes
  // again, so that the commit does not include half of the next rewrite.
  if (inode->commit_pending && options_.commits == CommitPolicy::write_back)
    upload_and_queue({inode}, true);

  // A new version leaves only the files that are marked as edited, so the mark cannot wait for the
  // close.
  if (options_.commits == CommitPolicy::on_request || inode->is_edited.exchange(true)) return;
  with_overlay([&] {
    if (!inode->is_removed)
      add({.kind = Mutation::Kind::setattr, .path = inode->path, .id = inode->first_id});
  });
  commit_pending_ = true;
  if (commits_at_once()) commit();
}

// Staged appends have no place in the file yet, so nothing can be written over them.
void FsSession::upload_appends_below(const InodePtr& inode, std::uint64_t offset) {
  Lock own(inode->mutex);
  if (!inode->data.has_appends_below(offset)) return;
  own.unlock();
  const std::lock_guard appending(inode->appending);
  upload({inode});
}

void FsSession::wait_for_staging_space() {
  // First wait for the uploads under way. Upload partly filled chunks only if that is not enough.
  for (bool sends = false; staging_.used_bytes() >= options_.staging_bytes; sends = true) {
    const std::vector<InodePtr> inodes = all_inodes();
    if (sends) return upload(inodes);
    for (const InodePtr& inode : inodes) {
      Lock own(inode->mutex);
      for (const auto& upload : inode->data.uploads()) {
        own.unlock();
        upload->await();
        own.lock();
        inode->data.collect_uploads();
        if (staging_.used_bytes() < options_.staging_bytes) return;
      }
    }
  }
}

// The caller holds the inode's lock.
void FsSession::send(const InodePtr& inode, std::optional<std::uint64_t> offset) {
  if (!inode->epoch) inode->epoch = gc_pin_.lease();
  Uploader::BatchBuilder builder(uploader_, inode->epoch);
  inode->data.send(std::ref(builder), offset);
  inode->data.collect_uploads();
  start_flusher();
}

// `step` runs under the inode's lock, and returns whether it has filled the chunk at `offset`.
void FsSession::stage(const InodePtr& inode, std::uint64_t offset,
                      const std::function<bool()>& step) {
  for (int retries = 0;; upload(all_inodes())) {
    try {
      const std::lock_guard own(inode->mutex);
      if (step()) send(inode, offset);
      return;
    } catch (const Error& error) {
      // The staging disk may fill up before `staging_bytes` is reached. Uploading frees space on
      // it.
      if (error.kind() != ErrorKind::no_space || ++retries > max_no_space_retries) throw;
    }
  }
}

void FsSession::write(const InodePtr& inode, std::uint64_t offset, std::string_view bytes) {
  if (offset > max_file_bytes || bytes.size() > max_file_bytes - offset)
    refuse(EFBIG, "write", "an open file");
  prepare_to_write(inode);
  quota_.charge(bytes.size());
  upload_appends_below(inode, offset + bytes.size());
  stage_all(inode, offset, bytes);
}

std::uint64_t FsSession::append(const InodePtr& inode, std::string_view bytes) {
  prepare_to_write(inode);
  quota_.charge(bytes.size());
  const std::lock_guard appending(inode->appending);
  bring_up_to_date(*inode);
  Lock own(inode->mutex);
  const std::uint64_t end = inode->data.size();
  const std::uint64_t offset = inode->data.append_offset();
  own.unlock();
  if (bytes.size() > max_file_bytes - end) refuse(EFBIG, "write", "an open file");
  stage_all(inode, offset, bytes);
  return end;
}

void FsSession::stage_all(const InodePtr& inode, std::uint64_t offset, std::string_view bytes) {
  // The wait may fail, which must not leave half of a short append.
  const bool is_long = bytes.size() > Staging::slot_bytes;
  for (bool is_first = true; !bytes.empty(); is_first = false) {
    if (is_first || is_long) wait_for_staging_space();
    const std::string_view part =
        bytes.substr(0, Staging::slot_bytes - offset % Staging::slot_bytes);
    stage(inode, offset, [&] { return inode->data.write(offset, part, now_ns()); });
    offset += part.size();
    bytes.remove_prefix(part.size());
  }
}

std::shared_ptr<Chunk> FsSession::acquire_chunk(const InodePtr& inode, std::uint64_t offset) {
  if (offset > max_file_bytes - Staging::slot_bytes) refuse(EFBIG, "write", "an open file");
  prepare_to_write(inode);
  quota_.charge(Staging::slot_bytes - offset % Staging::slot_bytes);
  upload_appends_below(inode, max_file_bytes);
  wait_for_staging_space();
  return std::make_shared<Chunk>(staging_, Chunk::start_for(offset));
}

void FsSession::adopt_chunk(const InodePtr& inode, const std::shared_ptr<Chunk>& chunk,
                            std::uint64_t offset, std::uint64_t bytes) {
  if (bytes > 0)
    stage(inode, offset, [&] { return inode->data.adopt_chunk(chunk, offset, bytes, now_ns()); });
}

void FsSession::truncate(const InodePtr& inode, std::uint64_t size) {
  if (size > max_file_bytes) refuse(EFBIG, "truncate", "an open file");
  prepare_to_write(inode);
  const std::lock_guard appending(inode->appending);
  bring_up_to_date(*inode);
  Lock own(inode->mutex);
  if (inode->data.has_appends_below(max_file_bytes)) send(inode, FileData::first_append_offset);
  for (inode->data.collect_uploads(); !inode->data.uploads().empty();
       inode->data.collect_uploads()) {
    const auto upload = inode->data.uploads().front();
    own.unlock();
    upload->await();
    own.lock();
  }
  inode->data.truncate(size, now_ns());
}

void FsSession::upload(const std::vector<InodePtr>& inodes) {
  std::vector<std::shared_ptr<Upload>> uploads;
  {
    Uploader::BatchBuilder builder(uploader_);
    for (const InodePtr& inode : inodes) {
      const std::lock_guard own(inode->mutex);
      builder.begin_file();
      inode->data.send(std::ref(builder));
      std::ranges::move(inode->data.uploads(), std::back_inserter(uploads));
    }
  }
  if (!uploads.empty()) start_flusher();
  for (const auto& upload : uploads) upload->await();
  for (const InodePtr& inode : inodes) {
    const std::lock_guard own(inode->mutex);
    inode->data.collect_uploads();
  }
}

void FsSession::upload_and_queue(const std::vector<InodePtr>& inodes, bool only_pending) {
  std::vector<InodePtr> kept = inodes;
  std::ranges::sort(kept);
  std::vector<std::unique_lock<BulkMutex>> no_appends;
  no_appends.reserve(kept.size());
  for (const InodePtr& inode : kept) no_appends.emplace_back(inode->appending);
  Lock lock(mutex_);
  std::erase_if(kept, [](const InodePtr& inode) { return inode->is_removed.load(); });
  std::map<InodePtr, std::uint64_t> flushes;
  for (const InodePtr& inode : kept) flushes[inode] = inode->flushes;
  lock.unlock();
  upload(kept);

  lock.lock();
  for (const InodePtr& inode : kept) {
    if (inode->is_removed || (only_pending && !inode->commit_pending)) continue;
    Lock own(inode->mutex);
    std::vector<Mutation> mutations = inode->data.take_mutations();
    inode->epoch.reset();
    inode->commit_pending =
        inode->commit_pending && inode->flushes != flushes[inode] && inode->data.is_dirty();
    own.unlock();
    for (Mutation& mutation : mutations) mutation.path = inode->path;
    // Queue the mutations before anything can fail.
    mutations_.insert(mutations_.end(), mutations.begin(), mutations.end());
    if (!mutations.empty()) inode->last_mutation = last_mutation();
    apply_or_reset(overlay_, mutations);
    queue_token_return(*inode);
    if (!mutations.empty() && inode->open_count == 0) commit_pending_ = true;
    forget_if_unused(inode);
  }
}

void FsSession::sync(const InodePtr& inode) {
  settle_removal(inode);
  upload_and_queue({inode});
  if (options_.commits == CommitPolicy::on_request || inode->is_removed)
    return require_unfenced(*inode);
  try {
    commit();
  } catch (const Error&) {
    commit_pending_ = true;
    throw;
  }
  report_conflict(inode);
}

void FsSession::report_conflict(const InodePtr& inode) {
  const std::lock_guard lock(mutex_);
  require_unfenced(*inode);
  // The error is kept until the last release. If it were reported only once, a forked child's close
  // could swallow it.
  const int code = inode->conflict;
  if (code == 0) return;
  const std::lock_guard own(inode->mutex);
  unreported_.erase(resolve_alias(inode->data.id()));
  refuse(code, code == EEXIST ? "create" : "commit the writes to", inode->path);
}

void FsSession::flush(const InodePtr& inode) {
  settle_removal(inode);
  Lock lock(mutex_);
  require_unfenced(*inode);
  Lock own(inode->mutex);
  const bool is_dirty = inode->data.is_dirty();
  // The tokens go back with the commit that a close makes anyway.
  if (is_dirty) inode->tokens.begin_return();
  own.unlock();
  if (inode->is_removed || (!is_dirty && !has_mutations(*inode) && inode->conflict == 0)) return;
  inode->commit_pending = is_dirty;
  ++inode->flushes;
  start_flusher();
  lock.unlock();
  if (!commits_at_once()) return;
  if (is_dirty && is_small(*inode)) upload_small_files(*inode);
  sync(inode);
}

// Small files that are closed together share one request, as they then share a commit.
void FsSession::upload_small_files(const Inode& own) {
  const std::lock_guard one_at_a_time(small_upload_mutex_);
  if (!own.commit_pending) return;
  std::vector<InodePtr> closed = all_inodes(true);
  std::erase_if(closed, [](const InodePtr& inode) { return !is_small(*inode); });
  upload_and_queue(closed, true);
}

void FsSession::forget_if_unused(const InodePtr& inode) {
  const std::lock_guard own(inode->mutex);
  if (inode->open_count > 0) return;
  std::erase(orphans_, inode);
  if (inode->unnamed && (!inode->data.uploads().empty() || !inode->data.epochs(false).empty()))
    ++discarded_files_;
  if (inode->unnamed) return;
  inode->conflict = 0;
  inode->commit_pending = inode->data.is_dirty();
  if (!inode->commit_pending && !inode->is_removed) unregister_inode(inode);
}

void FsSession::release(const InodePtr& inode) {
  const std::lock_guard lock(mutex_);
  if (--inode->open_count == 0) {
    Lock own(inode->mutex);
    inode->tokens.begin_return();
    own.unlock();
    queue_token_return(*inode);
  }
  forget_if_unused(inode);
  if (inode->open_count > 0 || (!inode->commit_pending && !has_mutations(*inode))) return;
  commit_pending_ = true;
  start_flusher();
}

}  // namespace railyard::fs
