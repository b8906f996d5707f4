// The calls of FsSession by which the ranks of a group see each other's mutations, and commit them
// together.

#include <algorithm>

#include "base/error.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

/// One rank's contribution to a collective commit.
struct RankMutations {
  std::vector<Mutation> mutations;
  /// The first log record that may already hold some of these mutations, from an unresolved
  /// attempt.
  std::uint64_t awaited_record = ~0ULL;
  /// The ids in the lock table of those ranks that rely on locks.
  std::vector<std::uint64_t> lock_holders;

  static void fields(auto& self, auto& codec) {
    codec(self.mutations, self.awaited_record, self.lock_holders);
  }
};

}  // namespace

// The caller holds `log_mutex_`. An attempt identifies its mutations by their positions in
// `mutations_`, so the list must not be rearranged while an attempt is unresolved.
void FsSession::require_resolved() {
  if (!unresolved_.empty()) catch_up_with_log();
  if (unresolved_.empty()) return;
  fail(ErrorKind::outcome_unknown,
       "the last commit to {} has failed, but may yet arrive; commit again, or connect anew",
       store_.url(""));
}

// The inode keeps its epoch until the next share or commit. So objects stay pinned though they are
// overwritten here, for the ranks that do not know of that yet.
std::size_t FsSession::seal(const InodePtr& inode) {
  const std::lock_guard own(inode->mutex);
  send(inode, std::nullopt);
  return inode->data.uploaded_count() + inode->data.uploads().size();
}

void FsSession::await_sealed(const InodePtr& inode, std::size_t count) {
  Lock own(inode->mutex);
  while (inode->data.uploaded_count() < count) {
    const auto upload = inode->data.uploads().front();
    own.unlock();
    upload->await();
    own.lock();
    inode->data.collect_uploads();
  }
}

std::vector<Mutation> FsSession::queue_sealed(const InodePtr& inode, std::size_t count,
                                              const RangeSet& overwritten) {
  const std::lock_guard lock(mutex_);
  Lock own(inode->mutex);
  std::vector<Mutation> writes = inode->data.take_first(count);
  own.unlock();
  for (Mutation& write : writes) write.path = inode->path;
  const std::vector<Mutation> kept = writes_outside(writes, overwritten);
  mutations_.insert(mutations_.end(), kept.begin(), kept.end());
  apply_or_reset(overlay_, kept);
  if (!overwritten.empty()) ++generation_;
  return writes;
}

void FsSession::queue_writes(std::vector<Mutation> writes, bool replace) {
  const std::lock_guard lock(mutex_);
  if (replace) {
    mutations_.resize(shared_mutations_);
    overlay_.reset();
  }
  apply_or_reset(overlay_, writes);
  std::ranges::move(writes, std::back_inserter(mutations_));
  ++generation_;
}

void FsSession::share(checkpoint::Collectives& collectives) {
  collectives.run_all([&] { upload_and_queue(all_inodes()); });
  const std::lock_guard log(log_mutex_);
  collectives.run_all([&] { require_resolved(); });
  Lock lock(mutex_);
  const std::vector<Mutation> own(
      mutations_.begin() + static_cast<std::ptrdiff_t>(shared_mutations_), mutations_.end());
  lock.unlock();

  std::vector<Mutation> gathered;
  for (auto& mutations : collectives.gather(own))
    std::ranges::move(mutations, std::back_inserter(gathered));
  const auto all =
      collectives.broadcast<std::vector<Mutation>>([&] { return std::move(gathered); });

  lock.lock();
  const auto first = mutations_.begin() + static_cast<std::ptrdiff_t>(shared_mutations_);
  mutations_.insert(mutations_.erase(first, first + std::ssize(own)), all.begin(), all.end());
  shared_mutations_ += all.size();
  ++generation_;
  // Setattrs, and writes at an offset, are idempotent, so the overlay can be kept if there is
  // nothing else.
  if (shared_mutations_ < mutations_.size() ||
      std::ranges::any_of(
          all,
          [](const Mutation& mutation) {
            return mutation.is_append || (mutation.kind != Mutation::Kind::write &&
                                          mutation.kind != Mutation::Kind::setattr);
          })) {
    overlay_.reset();
    subfolders_.clear();
  }
  apply_or_reset(overlay_, all);
}

// Returns false if a rank must first resolve an earlier attempt. Every rank is told of the leader's
// attempt before it is told of any failure, and so can resolve that attempt by itself.
bool FsSession::commit_collectively(checkpoint::Collectives& collectives, std::uint64_t fences) {
  collectives.run_all([&] {
    if (!unresolved_.empty()) catch_up_with_log();
    if (fences_ != fences) fail_fenced();
  });
  Lock lock(mutex_);
  RankMutations own{mutations_, unresolved_.empty() ? ~0ULL : unresolved_.front().id.number};
  const std::size_t count = mutations_.size();
  // Only the leader sends the shared mutations, which all ranks have.
  const auto shared = static_cast<std::ptrdiff_t>(collectives.is_leader() ? 0 : shared_mutations_);
  own.mutations.erase(own.mutations.begin(), own.mutations.begin() + shared);
  for (Mutation& mutation : own.mutations) mutation.id = resolve_alias(mutation.id);
  lock.unlock();
  if (const auto holder = locks_.id_relied_on()) own.lock_holders.push_back(*holder);

  RankMutations all;
  for (RankMutations& each : collectives.gather(own)) {
    std::ranges::move(each.mutations, std::back_inserter(all.mutations));
    std::ranges::copy(each.lock_holders, std::back_inserter(all.lock_holders));
    all.awaited_record = std::min(all.awaited_record, each.awaited_record);
  }
  std::exception_ptr failure;
  auto attempt = collectives.broadcast<CommitAttempt>([&] {
    CommitAttempt made{.has_succeeded = all.mutations.empty()};
    const auto try_once = [&](bool /*is_behind*/) {
      container_.open();
      gc_pin_.follow(container_);
      for (const std::uint64_t holder : all.lock_holders) {
        if (std::ranges::count(container_.state().locks, holder, &LockHolder::id) == 0)
          fail_fenced();
      }
      return container_.state().number >= all.awaited_record || publish(all.mutations, made);
    };
    try {
      if (!made.has_succeeded) take_turns(try_once);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    return made;
  });
  attempt.mutations = count;
  if (attempt.id.number != 0) unresolved_.push_back(attempt);
  collectives.run_all([&] {
    if (failure) std::rethrow_exception(failure);
    if (!attempt.has_succeeded || !options_.version.empty()) return;
    catch_up_with_log();
    report_conflicts();
  });
  return attempt.has_succeeded;
}

void FsSession::commit_all(checkpoint::Collectives& collectives) {
  const std::uint64_t fences = fences_;
  collectives.run_all([&] {
    report_fence();
    upload_and_queue(all_inodes());
  });
  const std::lock_guard committing(commit_mutex_);
  const std::lock_guard log(log_mutex_);
  while (!commit_collectively(collectives, fences)) {
  }
  const std::lock_guard lock(mutex_);
  subfolders_.clear();
}

}  // namespace railyard::fs
