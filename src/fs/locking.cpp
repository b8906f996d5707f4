// The calls of FsSession for file locks, and what losing one does to a session.

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/text.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

LocalLock to_local(std::uint64_t file, const internal::OwnedLock& lock) {
  const LockOptions& options = lock.options;
  LockedRange range{.file = file, .is_flock = options.flock, .is_exclusive = options.exclusive};
  if (options.flock) return {range, lock.owner};
  if (options.offset > INT64_MAX || options.bytes > (1ULL << 63) - options.offset)
    refuse(EOVERFLOW, "lock such a range of", "an open file");
  range.from = options.offset;
  if (options.bytes > 0) range.to = options.offset + options.bytes;
  return {range, lock.owner};
}

internal::OwnedLock to_owned(const LocalLock& lock) {
  const LockedRange& range = lock.range;
  return {{range.is_exclusive, range.from,
           range.to == LockedRange::no_end ? 0 : range.to - range.from, range.is_flock},
          lock.owner};
}

}  // namespace

LockManager::Connection FsSession::connection_for_locks() {
  return {[this] { refresh(context_.runtime.now()); },
          [this](const auto& change) { change_locks(change); },
          [this](const auto& files) { commit_unlocked(files); }};
}

void FsSession::change_locks(const std::function<bool(LockTable&)>& change) {
  const std::lock_guard committing(commit_mutex_);
  commit_with_retries([&] {
    const bool is_done = try_to_change_locks(container_, change);
    adopt_log();
    return is_done;
  });
}

// A lock may protect other files than its own, so those that have been closed are committed too.
void FsSession::commit_unlocked(const std::set<std::uint64_t>& files) {
  if (options_.commits == CommitPolicy::on_request) return;
  std::vector<InodePtr> unlocked;
  Lock lock(mutex_);
  for (const auto& [path, inode] : inodes_) {
    if (files.contains(inode->lock_id)) unlocked.push_back(inode);
  }
  lock.unlock();
  upload_and_queue(unlocked);
  upload_and_queue(all_inodes(true), true);
  try {
    commit();
  } catch (const FileError&) {
    // These changes can never be committed, so the locks must not wait for that.
    const std::lock_guard log(log_mutex_);
    fence();
    throw;
  }
}

std::uint64_t FsSession::lock_id_of(const InodePtr& inode) {
  Lock lock(mutex_);
  if (inode->lock_id != 0) return inode->lock_id;
  // A new file may yet be merged with another node's, and take that one's id.
  const bool is_new = std::ranges::any_of(mutations_, [&](const Mutation& mutation) {
    return mutation.kind == Mutation::Kind::create && mutation.id == inode->first_id;
  });
  if (is_new && options_.commits == CommitPolicy::on_request)
    refuse(ENOLCK, "lock the uncommitted file", inode->path);
  lock.unlock();
  if (is_new) commit();
  const std::uint64_t id = status(inode).id;
  lock.lock();
  if (inode->lock_id == 0) inode->lock_id = id;
  return inode->lock_id;
}

std::optional<internal::OwnedLock> FsSession::lock(const InodePtr& inode,
                                                   const internal::OwnedLock& wanted,
                                                   internal::Locking how,
                                                   const std::function<bool()>& is_interrupted) {
  require_unfenced(*inode);
  const LocalLock local = to_local(lock_id_of(inode), wanted);
  const bool changes_mode = how != internal::Locking::test && locks_.has_other_mode(local);
  // As in Linux. Two who share a lock and both wait to have it alone would otherwise deadlock.
  if (changes_mode && wanted.options.flock && wanted.options.exclusive &&
      how == internal::Locking::wait)
    unlock(inode, wanted);
  const auto show_newest = [&] {
    require_unfenced(*inode);
    with_overlay([&] { follow_rename(inode); });
  };
  if (const auto other = locks_.acquire(local, how, {show_newest, is_interrupted}))
    return to_owned(*other);
  if (how == internal::Locking::test) return std::nullopt;

  Lock lock(mutex_);
  if (inode->is_fenced) {
    locks_.release(local);
    fail_fenced();
  }
  inode->has_fixed_view = options_.read_only && locks_.is_locked(inode->lock_id);
  lock.unlock();
  // Making an exclusive lock shared releases it too.
  if (changes_mode && !wanted.options.exclusive) finish_unlocking(inode);
  return std::nullopt;
}

void FsSession::unlock(const InodePtr& inode, const internal::OwnedLock& span) {
  Lock lock(mutex_);
  const std::uint64_t file = inode->lock_id;
  lock.unlock();
  // Once the file is fenced, a lock of the same owner is one through a newer handle.
  require_unfenced(*inode);
  if (file != 0 && locks_.release(to_local(file, span))) finish_unlocking(inode);
}

bool FsSession::drop_locks(const InodePtr& inode, const void* handle) {
  const std::lock_guard lock(mutex_);
  if (inode->lock_id == 0 || !locks_.release_all(inode->lock_id, handle)) return false;
  inode->has_fixed_view = inode->has_fixed_view && locks_.is_locked(inode->lock_id);
  return true;
}

void FsSession::finish_unlocking(const InodePtr& inode) {
  Lock lock(mutex_);
  inode->has_fixed_view = inode->has_fixed_view && locks_.is_locked(inode->lock_id);
  lock.unlock();
  locks_.finish_releases();
  if (!options_.read_only) report_conflict(inode);
}

void FsSession::require_unfenced(const Inode& inode) const {
  if (inode.is_fenced) fail_fenced();
}

void FsSession::fail_fenced() const {
  throw FileError(
      ErrorKind::conflict,
      printable(fmt::format(
          "this connection to {} gave no sign of life for so long that another took its "
          "locks, and its uncommitted changes are lost; open the files again, and "
          "repeat those",
          store_.url(""))),
      ESTALE);
}

// Any pending change may have been made under a lock that has since protected another's.
void FsSession::fence() {
  const std::lock_guard lock(mutex_);
  locks_.forfeit();
  ++fences_;
  // A call that waits for its mutation reports the loss itself.
  has_unreported_fence_ |= std::ranges::any_of(
      mutations_, [&](const Mutation& mutation) { return !outcomes_.contains(mutation.ticket); });
  for (const InodePtr& inode : orphans_) inode->is_fenced = true;
  for (const auto& [path, inode] : std::exchange(inodes_, {})) {
    inode->is_fenced = inode->is_removed = true;
    if (inode->open_count > 0) orphans_.push_back(inode);
    const std::lock_guard own(inode->mutex);
    has_unreported_fence_ |= inode->data.is_dirty();
  }
  inodes_by_id_.clear();
  drop_mutations();
}

void FsSession::drop_mutations() {
  for (const Mutation& mutation : mutations_) {
    if (const auto waiting = outcomes_.find(mutation.ticket); waiting != outcomes_.end())
      waiting->second = Outcome::fenced;
  }
  mutations_committed_ += std::exchange(mutations_, {}).size();
  shared_mutations_ = 0;
  tentative_orphans_.clear();
  for (CommitAttempt& attempt : unresolved_) attempt.mutations = 0;
  overlay_.reset();
  subfolders_.clear();
  ++generation_;
}

// What follows lost changes must not be committed without them if commits are on request.
void FsSession::report_fence() {
  Lock lock(mutex_);
  if (!has_unreported_fence_) return;
  lock.unlock();
  const std::lock_guard log(log_mutex_);
  if (options_.commits == CommitPolicy::on_request) fence();
  lock.lock();
  has_unreported_fence_ = false;
  fail_fenced();
}

}  // namespace railyard::fs
