// To commit:
//
//   1. Upload the files' staged writes, and add edits for them to the list.
//   2. Make the whole list again on the newest tree, write the changed shards, and append a record.
//      Those who ask for a commit meanwhile wait, and the first of them commits for all.
//   3. Drop those edits. The rest are made again on the new tree when it is next looked at.

#include "fs/volume.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "container/layout.hpp"
#include "container/prune.hpp"
#include "transfer/muster.hpp"

namespace railyard::fs {
namespace {

constexpr Duration tended_every = 500ms;
constexpr std::uint64_t records_between_hints = 16;

struct Outcome {
  std::vector<FileId> merged;  ///< In pairs.
  std::vector<FileId> gone;

  static void fields(auto& self, auto& codec) { codec(self.merged, self.gone); }
};

std::optional<std::uint64_t> least_epoch_of(const std::vector<Edit>& edits) {
  std::optional<std::uint64_t> least;
  for (const Edit& edit : edits) {
    if (!edit.extents.empty())
      least = std::min(least.value_or(~0ULL), epoch_of(edit.extents.front().key).value());
  }
  return least;
}

}  // namespace

Volume::Volume(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
               Context& context)
    : store_(store),
      options_(options),
      context_(context),
      // No save's sequence is so high.
      id_sequence_(context.runtime.random() | 1ULL << 63),
      staging_(options.staging),
      blocks_(store, budget_bytes / 2, context),
      hold_(store, context),
      container_(store, context),
      refreshed_(context.runtime.now()),
      uploader_(store, [this] { return hold_.destination(); }, budget_bytes / 3, context) {
  if (options.create && !options.read_only) {
    if (container_.open_or_create()) container_.leave_hint();
  } else if (!container_.open()) {
    fail(ErrorKind::not_found, "there is no container at {}; check the location", store.locate(""));
  }
  hinted_ = container_.state().number;
  tree_ = options.version.empty() ? container_.state().newest.value_or(VersionRecord{}).tree
                                  : container_.require(options.version).tree;
}

Volume::~Volume() {
  tender_.reset();
  try {
    if (options_.commits == CommitPolicy::write_back) {
      push(all_nodes(true));
      commit();
    }
  } catch (const std::exception& error) {
    context_.notify(
        fmt::format("files that were closed have not been committed: {}", error.what()));
  }
  try_to(context_, "tidy up", [&] {
    hold_.move_to(Hold::nothing, hold_.uses());
    if (edits_committed_ > 0) container_.leave_hint();
  });
}

void Volume::require_writable(std::string_view action, std::string_view path) const {
  if (options_.read_only) refuse(EROFS, action, path);
}

void Volume::refresh(Instant since) {
  if (!options_.version.empty() || refreshed_.load() > since) return;
  Lock log(log_mutex_, std::try_to_lock);
  if (!log) {
    // Were opens to wait for the commit that is under way, no closes would gather for the next.
    if (!store_.get(layout::record(adopted_ + 1))) return;
    log.lock();
  }
  if (refreshed_.load() > since) return;
  const Instant asked = context_.runtime.now();
  container_.open();
  settle_doubts();
  adopt_commit(0, {});
  refreshed_ = asked;
}

void Volume::adopt_commit(std::size_t edits, const Conflicts& conflicts) {
  const ShardRef tree = container_.state().newest.value_or(VersionRecord{}).tree;
  const std::lock_guard lock(mutex_);
  adopted_ = container_.state().number;
  if (edits == 0 && tree == tree_) return;
  tree_ = tree;
  draft_.reset();
  ++generation_;
  edits_.erase(edits_.begin(), edits_.begin() + static_cast<std::ptrdiff_t>(edits));
  edits_committed_ += edits;
  has_lost_writes_ = has_lost_writes_ || !conflicts.gone.empty();
  aliases_.insert(conflicts.merged.begin(), conflicts.merged.end());
  for (const auto& [path, node] : conflicts.gone.empty() ? decltype(nodes_)() : nodes_) {
    const std::lock_guard own(node->mutex);
    node->is_stale = node->is_stale || std::ranges::count(conflicts.gone, node->content.id()) > 0;
  }
}

Draft& Volume::draft() {
  if (draft_) return *draft_;
  Draft fresh(store_, tree_, shards_, aliases_);
  for (const Edit& edit : edits_) fresh.apply(edit);
  return draft_.emplace(std::move(fresh));
}

void Volume::on_draft(const std::function<void()>& step) {
  for (;;) {
    const Instant began = context_.runtime.now();
    Lock lock(mutex_);
    const ShardRef tree = tree_;
    try {
      return step();
    } catch (const FileError&) {
      throw;
    } catch (const Error& error) {
      draft_.reset();
      if (error.kind() != ErrorKind::damaged) throw;
      lock.unlock();
      refresh(began);
      lock.lock();
      if (tree_ == tree) throw;
    }
  }
}

void Volume::add(Edit edit) {
  if (edit.time_ns == 0) edit.time_ns = now_ns();
  draft().apply(edit);
  edits_.push_back(std::move(edit));
  wake_tender();
}

void Volume::finish_change() {
  if (options_.commits == CommitPolicy::on_close) commit();
}

// Edits that have been committed must not be made again: a rename is not the same twice.
void Volume::settle_doubts() {
  while (!doubts_.empty() && doubts_.front().number <= container_.state().number) {
    const Doubt& doubt = doubts_.front();
    const std::string key = layout::record(doubt.number);
    const auto newest = parse_record(store_.get(key).value_or(""), store_.locate(key)).newest;
    if (newest && newest->tree == doubt.tree) {
      container_.confirm();
      adopt_commit(doubt.edits, doubt.conflicts);
    }
    doubts_.erase(doubts_.begin());
  }
}

Conflicts Volume::publish(const std::vector<Edit>& edits, std::optional<Doubt>& attempt) {
  Lock lock(mutex_);
  const Draft::Aliases aliases = aliases_;
  lock.unlock();
  Conflicts conflicts;
  commit_edits(container_, least_epoch_of(edits), [&](VersionRecord& version, TreeWriter& shards) {
    attempt.reset();
    const std::uint64_t number = container_.state().number + 1;
    if (!doubts_.empty() && doubts_.front().number < number) throw StartOver(store_.locate(""));
    Draft fresh(store_, version.tree, shards_, aliases);
    for (const Edit& edit : edits) fresh.apply(edit);
    fresh.write(shards, version);
    conflicts = fresh.conflicts();
    attempt = {number, version.tree, edits.size(), conflicts};
  });
  for (const std::string& notice : conflicts.notices) context_.notify(notice);
  if (container_.state().number >= hinted_ + records_between_hints) {
    hinted_ = container_.state().number;
    try_to(context_, "leave a hint", [&] { container_.leave_hint(); });
  }
  return conflicts;
}

void Volume::commit() {
  Lock lock(mutex_);
  const std::uint64_t wanted = edits_committed_ + edits_.size();
  if (edits_.empty()) return;
  lock.unlock();

  const std::lock_guard log(log_mutex_);
  // Only what holds the log's lock changes this count.
  while (edits_committed_ < wanted) {
    const Instant asked = context_.runtime.now();
    // Others have most likely committed since, and a lost race costs far more than a look.
    container_.open();
    settle_doubts();
    lock.lock();
    const std::vector<Edit> edits = edits_;
    lock.unlock();
    std::optional<Doubt> attempt;
    try {
      if (!edits.empty()) adopt_commit(edits.size(), publish(edits, attempt));
      refreshed_ = asked;
    } catch (const Error&) {
      if (attempt) doubts_.push_back(std::move(*attempt));
      if (attempt || doubts_.empty() || doubts_.front().number > container_.state().number) throw;
    }
  }
}

void Volume::commit_all() {
  push(all_nodes());
  commit();
  const std::lock_guard lock(mutex_);
  if (std::exchange(has_lost_writes_, false))
    refuse(ESTALE, "commit", "a file that has been removed or replaced");
}

void Volume::commit_all(checkpoint::Peers& peers) {
  peers.together([&] { push(all_nodes()); });
  const std::lock_guard log(log_mutex_);
  Lock lock(mutex_);
  std::vector<Edit> own = edits_;
  for (Edit& edit : own) edit.id = aliases_.contains(edit.id) ? aliases_.at(edit.id) : edit.id;
  lock.unlock();

  std::vector<Edit> all;
  for (auto& edits : peers.gather(own)) std::ranges::move(edits, std::back_inserter(all));
  const auto outcome = peers.announce<Outcome>([&] {
    std::optional<Doubt> attempt;
    container_.open();
    const Conflicts conflicts = all.empty() ? Conflicts{} : publish(all, attempt);
    Outcome told{.gone = conflicts.gone};
    for (const auto& [id, first] : conflicts.merged)
      told.merged.insert(told.merged.end(), {id, first});
    return told;
  });
  Conflicts conflicts{.gone = outcome.gone};
  for (std::size_t index = 0; index + 1 < outcome.merged.size(); index += 2) {
    conflicts.merged.emplace_back(outcome.merged[index], outcome.merged[index + 1]);
  }
  peers.together([&] {
    if (options_.version.empty() && container_.open()) adopt_commit(own.size(), conflicts);
    const std::lock_guard own_lock(mutex_);
    if (std::exchange(has_lost_writes_, false))
      refuse(ESTALE, "commit", "a file that has been removed or replaced");
  });
}

void Volume::wake_tender() {
  std::call_once(tending_, [&] {
    tender_ = context_.runtime.start([this](const std::stop_token& stop) { tend(stop); });
  });
}

void Volume::review_hold() {
  const std::uint64_t uses = hold_.uses();
  Lock lock(mutex_);
  std::uint64_t least = least_epoch_of(edits_).value_or(Hold::nothing);
  for (const auto& [path, node] : nodes_) {
    const std::lock_guard own(node->mutex);
    node->content.settle();
    least = std::min(least, node->content.least_epoch(false));
  }
  for (const NodePtr& node : orphans_) {
    const std::lock_guard own(node->mutex);
    least = std::min(least, node->content.least_epoch(true));
  }
  lock.unlock();
  hold_.move_to(least, uses);
}

void Volume::tend(const std::stop_token& stop) {
  std::string last_failure;
  for (;;) {
    context_.runtime.sleep(tended_every, stop);
    try {
      if (options_.commits != CommitPolicy::on_request) {
        push(all_nodes(true));
        // A file that is only being created can wait for its close.
        if (options_.commits == CommitPolicy::write_back || owes_commit_.exchange(false)) commit();
      }
      review_hold();
      std::unique_lock log(log_mutex_);
      Container own = container_;
      log.unlock();
      if (is_time_to_free_edits(own)) {
        free_edits(own, false);
        free_retired(own);
        refresh(context_.runtime.now());
      }
      last_failure.clear();
    } catch (const Error& error) {
      owes_commit_ = true;
      if (error.kind() != ErrorKind::cancelled &&
          std::exchange(last_failure, error.what()) != error.what()) {
        context_.notify(fmt::format("will try again: {}", error.what()));
      }
    }
  }
}

}  // namespace railyard::fs
