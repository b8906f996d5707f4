// The calls of FsSession by which the ranks of a group see each other's mutations before a commit.

#include <algorithm>

#include "base/error.hpp"
#include "data/extents.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

std::vector<Extent> outside(const std::vector<Extent>& extents,
                            std::span<const internal::Range> ranges) {
  std::vector<Extent> kept;
  std::uint64_t from = extents.front().file_offset;
  const std::uint64_t end = extents.back().file_end();
  for (auto range = std::ranges::upper_bound(ranges, from, {}, &internal::Range::to);
       range != ranges.end() && range->from < end; from = range++->to) {
    if (from < range->from)
      std::ranges::move(slice_extents(extents, from, range->from), std::back_inserter(kept));
  }
  if (from < end) std::ranges::move(slice_extents(extents, from, end), std::back_inserter(kept));
  return kept;
}

}  // namespace

// The caller holds `log_mutex_`. An attempt identifies its mutations by their positions in
// `mutations_`, so the list must not be rearranged while an attempt is unresolved.
void Volume::require_settled() {
  if (!unsettled_.empty()) catch_up_with_log();
  if (unsettled_.empty()) return;
  fail(ErrorKind::outcome_unknown,
       "the last commit to {} has failed, but may yet arrive; commit again, or connect anew",
       store_.locate(""));
}

void Volume::withdraw(const NodePtr& node, std::span<const internal::Range> ranges) {
  if (ranges.empty()) return;
  push({node});
  const std::lock_guard log(log_mutex_);
  require_settled();
  const std::lock_guard lock(mutex_);
  const std::lock_guard own(node->mutex);
  for (Edit& edit : std::span(edits_).subspan(shared_edits_)) {
    if (edit.kind == Edit::Kind::write && edit.id == node->content.id())
      edit.extents = outside(edit.extents, ranges);
  }
  std::erase_if(edits_, [](const Edit& edit) {
    return edit.kind == Edit::Kind::write && edit.extents.empty();
  });
  draft_.reset();
  ++generation_;
}

void Volume::share(checkpoint::Peers& peers) {
  peers.together([&] { push(all_nodes()); });
  const std::lock_guard log(log_mutex_);
  peers.together([&] { require_settled(); });
  Lock lock(mutex_);
  const std::vector<Edit> own(edits_.begin() + static_cast<std::ptrdiff_t>(shared_edits_),
                              edits_.end());
  lock.unlock();

  std::vector<Edit> gathered;
  for (auto& edits : peers.gather(own)) std::ranges::move(edits, std::back_inserter(gathered));
  const auto all = peers.announce<std::vector<Edit>>([&] { return std::move(gathered); });

  lock.lock();
  const auto first = edits_.begin() + static_cast<std::ptrdiff_t>(shared_edits_);
  edits_.insert(edits_.erase(first, first + std::ssize(own)), all.begin(), all.end());
  shared_edits_ += all.size();
  ++generation_;
  // Writes and setattrs are idempotent, so the overlay can be kept if there is nothing else.
  if (shared_edits_ < edits_.size() || std::ranges::any_of(
                                           all,
                                           [](const Edit& edit) {
                                             return edit.kind != Edit::Kind::write &&
                                                    edit.kind != Edit::Kind::restate;
                                           })) {
    draft_.reset();
  }
  try {
    for (const Edit& edit : draft_ ? std::span(all) : std::span<const Edit>()) draft_->apply(edit);
  } catch (const Error&) {
    draft_.reset();
  }
}

}  // namespace railyard::fs
