// The calls of FsSession by which the ranks of a group see each other's mutations before a commit.

#include <algorithm>

#include "base/error.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {

// The caller holds `log_mutex_`. An attempt identifies its mutations by their positions in
// `mutations_`, so the list must not be rearranged while an attempt is unresolved.
void FsSession::require_resolved() {
  if (!unresolved_.empty()) catch_up_with_log();
  if (unresolved_.empty()) return;
  fail(ErrorKind::outcome_unknown,
       "the last commit to {} has failed, but may yet arrive; commit again, or connect anew",
       store_.url(""));
}

void FsSession::withdraw(const InodePtr& inode, std::span<const internal::Range> ranges) {
  if (ranges.empty()) return;
  RangeSet withdrawn;
  for (const auto& [from, to] : ranges) withdrawn.add(from, to);
  upload_and_queue({inode});
  const std::lock_guard log(log_mutex_);
  require_resolved();
  const std::lock_guard lock(mutex_);
  const std::lock_guard own(inode->mutex);
  for (Mutation& mutation : std::span(mutations_).subspan(shared_mutations_)) {
    if (mutation.kind == Mutation::Kind::write && !mutation.is_append &&
        mutation.id == inode->data.id())
      mutation.extents = extents_outside(mutation.extents, withdrawn);
  }
  std::erase_if(mutations_, [](const Mutation& mutation) {
    return mutation.kind == Mutation::Kind::write && mutation.extents.empty();
  });
  overlay_.reset();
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

}  // namespace railyard::fs
