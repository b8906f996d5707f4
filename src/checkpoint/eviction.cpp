// How CacheManager chooses the datasets to evict, and how a job waits for room in its caches.

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/cache_manager.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration poll_interval = 50ms;
constexpr Duration halt_poll_interval = 500ms;
constexpr Duration report_wait_after = 2s;
constexpr Duration stalled_after = 5s;
constexpr Duration first_retry_pause = 500ms;
constexpr Duration max_retry_pause = 30s;

bool is_retryable(const Error& error) {
  return error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::outcome_unknown;
}

}  // namespace

bool CacheManager::has_successor(const Entry& entry,
                                 const std::function<bool(const Entry&)>& counts) const {
  return std::any_of(&entry + 1, entries_.data() + entries_.size(), [&](const Entry& newer) {
    return newer.dataset.can_succeed(entry.dataset) && counts(newer);
  });
}

bool CacheManager::has_equal_successor(const Entry& entry) const {
  return entry.is_superseded || has_successor(entry, [&](const Entry& newer) {
           return newer.protection >= entry.protection || newer.state == State::flushed;
         });
}

bool CacheManager::is_surplus(const Entry& entry) const {
  const Level& level = levels_[entry.dataset.level];
  if (!entry.dataset.is_checkpoint() || entry.is_superseded ||
      (level.options.bypass && entry.dataset.flush_required))
    return true;
  std::uint32_t successors = 0;
  return has_successor(entry, [&](const Entry& newer) {
    return levels_[newer.dataset.level].store_id == level.store_id &&
           ++successors == level.capacity();
  });
}

void CacheManager::evict() {
  const auto is_flush_pending = [](const Entry& entry) {
    return entry.state == State::flushing || entry.state == State::failed;
  };
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    Entry& entry = entries_[index];
    if (is_flush_pending(entry) || !is_surplus(entry)) continue;
    if (unconfirmed_ && entry.state == State::idle && entry.dataset.is_checkpoint()) continue;
    // The checkpoint's successors are less well protected, so it or one of them must be flushed
    // before it is evicted.
    if (entry.state == State::idle && entry.dataset.is_checkpoint() &&
        !has_equal_successor(entry)) {
      if (!has_successor(entry, is_flush_pending)) start_flush(entry);
      continue;
    }
    const std::uint32_t level = entry.dataset.level;
    const bool has_parity = entry.is_new && entry.protection > 0;
    const bool is_mapped = entry.outcome != nullptr;
    if (const auto folder = release(entry.dataset.id))
      has_parity || is_mapped ? space_.recycle(*folder, level, is_mapped) : space_.remove(*folder);
    --index;
  }
}

void CacheManager::evict_superseded(const Dataset& successor) {
  unconfirmed_ = successor;
  if (successor.is_checkpoint()) space_.remove_copies();
  evict();
}

// Call once the dataset completed last has been seen unchanged.
void CacheManager::accept_successor() {
  const auto successor = std::exchange(unconfirmed_, std::nullopt);
  if (!successor) return;
  if (committed_ && committed_->dataset.id == successor->id) {
    for (Entry& entry : entries_)
      entry.is_superseded = entry.is_superseded || successor->can_succeed(entry.dataset);
  }
  // Other levels keep their inherited datasets, which may be better protected than this one, unless
  // this one bypassed the caches.
  const Level& level = levels_[successor->level];
  if (successor->is_checkpoint() && successor->bytes > 0)
    space_.remove_inherited(level.options.bypass ? "" : level.cache.folder());
}

void CacheManager::report_lasting_failures() {
  poll_flushes();
  for (Entry& entry : entries_) {
    if (entry.outcome && entry.state == State::failed && !is_retryable(entry.failure.value()) &&
        !std::exchange(entry.is_failure_reported, true))
      throw Error(entry.failure.value());
  }
}

/// One wait for room in a cache. Only the leader's clock decides, so all ranks take the same steps.
class CacheManager::Wait {
 public:
  Wait(CacheManager& manager, const Dataset& next, CheckpointPolicy* policy)
      : manager_(manager),
        peers_(manager.peers_),
        runtime_(manager.context_.runtime),
        next_(next),
        level_(manager.levels_[next.level]),
        policy_(policy),
        began_(runtime_.now()) {}

  void run() {
    while (const Entry* blocker = find_blocker()) {
      const bool moves = is_progressing();
      if (!evict_unflushed(moves)) {
        const std::optional<Error> failure = latest_failure();
        const std::string name = blocker->dataset.name();
        if (!manager_.has_any(State::flushing))
          retry(blocker->state == State::failed ? blocker->failure.value() : failure.value());
        peers_.run_all([&] {
          if (peers_.is_leader()) report_or_stop(name, failure, moves);
        });
        pause();
      }
      manager_.poll_flushes();
      manager_.evict();
    }
  }

  // Whether the entry takes room that the next dataset needs. A level that bypasses the cache
  // competes only with datasets of such levels, which had to go through the cache after all.
  [[nodiscard]] bool competes(const Entry& entry) const {
    const Level& own = manager_.levels_[entry.dataset.level];
    return own.store_id == level_.store_id && (own.options.bypass || !level_.options.bypass);
  }

 private:
  [[nodiscard]] const Entry* find_blocker() const {
    const Entry* blocker = nullptr;
    std::uint32_t competitors = 0;
    for (const Entry& entry : manager_.entries_) {
      if (!competes(entry)) continue;
      ++competitors;
      if (blocker == nullptr && manager_.is_surplus(entry)) blocker = &entry;
    }
    return competitors > level_.capacity() ? blocker : nullptr;
  }

  [[nodiscard]] std::optional<Error> latest_failure() const {
    for (const Entry& entry : manager_.entries_) {
      if (entry.failure && entry.state != State::flushed) return entry.failure;
    }
    return std::nullopt;
  }

  // Whether any rank has seen a flush send bytes within the last few seconds.
  bool is_progressing() {
    bool moves = false;
    for (Entry& entry : manager_.entries_) {
      if (entry.state != State::flushing || !entry.flush) continue;
      const std::uint64_t progress = entry.flush->progress.moved_bytes;
      if (std::exchange(entry.moved_bytes, progress) < progress)
        entry.last_progress = runtime_.now();
      moves =
          moves || (entry.last_progress && runtime_.now() - *entry.last_progress < stalled_after);
    }
    return !peers_.all(!moves);
  }

  // While flushes make progress, evicts at most one unflushed checkpoint for each commit. Otherwise
  // a store that is merely slow would have every flush cut short, and none would commit.
  bool evict_unflushed(bool moves) {
    if (!manager_.options_.evict_unflushed || (moves && !manager_.evicted_unflushed_.empty()))
      return false;
    const auto entry = std::ranges::find_if(manager_.entries_, [&](const Entry& each) {
      return competes(each) && !each.dataset.is_output && manager_.is_surplus(each) &&
             manager_.has_equal_successor(each);
    });
    if (entry == manager_.entries_.end()) return false;
    if (peers_.is_leader()) {
      manager_.context_.notify(
          fmt::format("evicting {}, which has not been flushed, to make room for {}",
                      entry->dataset.name(), next_.name()));
    }
    manager_.remove(manager_.evicted_unflushed_.emplace_back(entry->dataset.id));
    return true;
  }

  // The cause of a failure from before this wait may be gone, so each flush is retried at least
  // once.
  void retry(const Error& failure) {
    if (has_retried_ && !is_retryable(failure)) {
      fail(failure.kind(), "the cache has no room for {}, as {}", next_.name(), failure.what());
    }
    if (!retry_at_) retry_at_ = runtime_.now() + (has_retried_ ? retry_pause_ : 0s);
    if (peers_.all(!peers_.is_leader() || runtime_.now() < *retry_at_)) return;
    if (std::exchange(has_retried_, true))
      retry_pause_ = std::min(2 * retry_pause_, max_retry_pause);
    retry_at_.reset();
    manager_.retry_failed_flushes();
  }

  // Leader only. Reports why the job waits, and throws if the job must stop. A halt ends the wait
  // only if flushes have failed or stalled, since a halting job still writes a last checkpoint.
  void report_or_stop(const std::string& blocker, const std::optional<Error>& failure, bool moves) {
    const Instant now = runtime_.now();
    const std::string cause =
        failure ? failure->what() : fmt::format("{} is still being flushed", blocker);
    if ((failure || now - began_ >= report_wait_after) &&
        std::exchange(last_reported_, cause) != cause) {
      manager_.context_.notify(
          fmt::format("{} waits for room in the cache, as {}", next_.name(), cause));
    }
    bool must_stop = policy_->is_out_of_time();
    if (!moves && (failure || now - began_ >= stalled_after) && now >= next_halt_poll_) {
      must_stop = must_stop || policy_->should_exit();
      next_halt_poll_ = now + halt_poll_interval;
    }
    if (!must_stop) return;
    fail(ErrorKind::unavailable,
         "the job has to stop, and the cache has no room for {}, as {}; railyard scavenge saves "
         "what the cache holds",
         next_.name(), cause);
  }

  void pause() {
    for (const Entry& entry : manager_.entries_) {
      if (entry.state != State::flushing || !entry.end.valid() || is_ready(entry.end)) continue;
      entry.end.wait_for(poll_interval);
      return;
    }
    if (!manager_.has_any(State::flushing)) runtime_.sleep(poll_interval, {});
  }

  CacheManager& manager_;
  Collectives& peers_;
  Runtime& runtime_;
  const Dataset& next_;
  const Level& level_;
  CheckpointPolicy* policy_;
  Instant began_;
  Instant next_halt_poll_;
  std::string last_reported_;
  bool has_retried_ = false;
  std::optional<Instant> retry_at_;
  Duration retry_pause_ = first_retry_pause;
};

void CacheManager::make_room(const Dataset& next, CheckpointPolicy* policy) {
  const Level& level = levels_[next.level];
  poll_flushes();
  evict();
  Wait wait(*this, next, policy);
  wait.run();
  prune_container(level.options.bypass);

  std::size_t room = level.capacity();
  std::vector<std::string> in_use;
  for (const Entry& entry : entries_) {
    in_use.push_back(entry.dataset.id);
    if (room > 0 && wait.competes(entry)) --room;
  }
  if (!level.options.bypass) space_.trim_inherited(level.cache, room, in_use);
  space_.prepare(level.cache.folder_of(next), next.level);
}

}  // namespace railyard::checkpoint
