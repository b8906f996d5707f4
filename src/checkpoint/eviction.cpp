// How CacheManager chooses the datasets to evict, and how a job waits for room in its caches.

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/cache_manager.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration look_interval = 50ms;
constexpr Duration halt_look_interval = 500ms;
constexpr Duration silent_wait = 2s;
constexpr Duration stalled_after = 5s;
constexpr Duration first_retry_pause = 500ms;
constexpr Duration longest_retry_pause = 30s;

std::uint32_t size_of(const Level& level) { return std::max(level.options.cache_size, 1U); }

bool may_pass(const Error& error) {
  return error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::outcome_unknown;
}

}  // namespace

bool Holdings::has_successor(const Held& held,
                             const std::function<bool(const Held&)>& counts) const {
  return std::any_of(&held + 1, held_.data() + held_.size(), [&](const Held& newer) {
    return newer.dataset.can_succeed(held.dataset) && counts(newer);
  });
}

bool Holdings::has_equal_successor(const Held& held) const {
  return held.is_outdone || has_successor(held, [&](const Held& newer) {
           return newer.protection >= held.protection || newer.state == State::flushed;
         });
}

bool Holdings::is_surplus(const Held& held) const {
  const Level& level = levels_[held.dataset.level];
  if (!held.dataset.is_checkpoint() || held.is_outdone ||
      (level.options.bypass && held.dataset.is_due))
    return true;
  std::uint32_t successors = 0;
  return has_successor(held, [&](const Held& newer) {
    return levels_[newer.dataset.level].store_id == level.store_id &&
           ++successors == size_of(level);
  });
}

void Holdings::evict() {
  const auto is_owed = [](const Held& held) {
    return held.state == State::flushing || held.state == State::failed;
  };
  for (std::size_t index = 0; index < held_.size(); ++index) {
    Held& held = held_[index];
    if (is_owed(held) || !is_surplus(held)) continue;
    if (unconfirmed_ && held.state == State::resting && held.dataset.is_checkpoint()) continue;
    // The checkpoint's successors are less well protected, so it or one of them must be flushed
    // before it is evicted.
    if (held.state == State::resting && held.dataset.is_checkpoint() &&
        !has_equal_successor(held)) {
      if (!has_successor(held, is_owed)) start_flush(held);
      continue;
    }
    const std::uint32_t level = held.dataset.level;
    const bool has_parity = held.is_new && held.protection > 0;
    if (const auto folder = release(std::string(held.dataset.id)))
      has_parity ? space_.recycle(*folder, level) : space_.remove(*folder);
    --index;
  }
}

void Holdings::make_way(const Dataset& successor) {
  unconfirmed_ = successor;
  if (successor.is_checkpoint()) space_.remove_copies();
  evict();
}

// Call once the dataset completed last has been seen unchanged.
void Holdings::accept_successor() {
  const auto successor = std::exchange(unconfirmed_, std::nullopt);
  if (!successor) return;
  if (committed_ && committed_->dataset.id == successor->id) {
    for (Held& held : held_)
      held.is_outdone = held.is_outdone || successor->can_succeed(held.dataset);
  }
  // Other levels keep their inherited datasets, which may be better protected than this one, unless
  // this one bypassed the caches.
  const Level& level = levels_[successor->level];
  if (successor->is_checkpoint() && successor->bytes > 0)
    space_.remove_inherited(level.options.bypass ? "" : level.cache.folder());
}

/// One wait for room in a cache. Only the leader's clock decides, so all ranks take the same steps.
class Holdings::Wait {
 public:
  Wait(Holdings& holdings, const Dataset& next, Pace* pace)
      : all_(holdings),
        peers_(holdings.peers_),
        runtime_(holdings.context_.runtime),
        next_(next),
        level_(holdings.levels_[next.level]),
        pace_(pace),
        began_(runtime_.now()) {}

  void run() {
    while (const Held* obstacle = find_obstacle()) {
      const bool moves = is_moving();
      if (!evict_unflushed(moves)) {
        const std::optional<Error> failure = latest_failure();
        const std::string name = obstacle->dataset.name();
        if (!is_flushing())
          retry(obstacle->state == State::failed ? obstacle->failure.value() : failure.value());
        peers_.together([&] {
          if (peers_.leads()) judge(name, failure, moves);
        });
        pause();
      }
      all_.look_at_all();
      all_.evict();
    }
  }

  // Whether the entry takes room that the next dataset needs. A level that bypasses the cache
  // competes only with datasets of such levels, which had to go through the cache after all.
  [[nodiscard]] bool competes(const Held& held) const {
    const Level& own = all_.levels_[held.dataset.level];
    return own.store_id == level_.store_id && (own.options.bypass || !level_.options.bypass);
  }

 private:
  [[nodiscard]] const Held* find_obstacle() const {
    const std::vector<Held>& held = all_.held_;
    if (std::ranges::count_if(held, [&](const Held& each) { return competes(each); }) <=
        size_of(level_)) {
      return nullptr;
    }
    const auto found = std::ranges::find_if(
        held, [&](const Held& each) { return competes(each) && all_.is_surplus(each); });
    return found == held.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool is_flushing() const {
    return std::ranges::count(all_.held_, State::flushing, &Held::state) > 0;
  }

  [[nodiscard]] std::optional<Error> latest_failure() const {
    for (const Held& held : all_.held_) {
      if (held.failure && held.state != State::flushed) return held.failure;
    }
    return std::nullopt;
  }

  // Whether any rank has seen a flush send bytes within the last few seconds.
  bool is_moving() {
    bool moves = false;
    for (Held& held : all_.held_) {
      if (held.state != State::flushing || !held.flush) continue;
      const std::uint64_t progress = held.flush->tally.moved_bytes;
      if (std::exchange(held.progress, progress) < progress) held.progressed = runtime_.now();
      moves = moves || (held.progressed && runtime_.now() - *held.progressed < stalled_after);
    }
    return !peers_.all(!moves);
  }

  // While flushes make progress, evicts at most one unflushed checkpoint for each commit. Otherwise
  // a store that is merely slow would have every flush cut short, and none would commit.
  bool evict_unflushed(bool moves) {
    if (!all_.options_.evict_unflushed || (moves && !all_.evicted_unflushed_.empty())) return false;
    const auto held = std::ranges::find_if(all_.held_, [&](const Held& each) {
      return competes(each) && !each.dataset.is_output && all_.is_surplus(each) &&
             all_.has_equal_successor(each);
    });
    if (held == all_.held_.end()) return false;
    if (peers_.leads()) {
      all_.context_.notify(
          fmt::format("evicting {}, which has not been flushed, to make room for {}",
                      held->dataset.name(), next_.name()));
    }
    if (const auto folder = all_.release(all_.evicted_unflushed_.emplace_back(held->dataset.id)))
      all_.space_.remove(*folder);
    return true;
  }

  // The cause of a failure from before this wait may be gone, so each flush is retried at least
  // once.
  void retry(const Error& failure) {
    if (has_retried_ && !may_pass(failure)) {
      fail(failure.kind(), "the cache has no room for {}, as {}", next_.name(), failure.what());
    }
    if (!retry_at_) retry_at_ = runtime_.now() + (has_retried_ ? retry_pause_ : 0s);
    if (peers_.all(!peers_.leads() || runtime_.now() < *retry_at_)) return;
    if (std::exchange(has_retried_, true))
      retry_pause_ = std::min(2 * retry_pause_, longest_retry_pause);
    retry_at_.reset();
    for (Held& held : all_.held_) {
      if (held.state == State::failed) all_.start_flush(held);
    }
  }

  // Leader only. Reports why the job waits, and throws if the job must stop. A halt ends the wait
  // only if flushes have failed or stalled, since a halting job still writes a last checkpoint.
  void judge(const std::string& obstacle, const std::optional<Error>& failure, bool moves) {
    const Instant now = runtime_.now();
    const std::string cause =
        failure ? failure->what() : fmt::format("{} is still being flushed", obstacle);
    if ((failure || now - began_ >= silent_wait) && std::exchange(told_, cause) != cause) {
      all_.context_.notify(
          fmt::format("{} waits for room in the cache, as {}", next_.name(), cause));
    }
    bool must_stop = pace_->is_out_of_time();
    if (!moves && (failure || now - began_ >= stalled_after) && now >= halt_look_at_) {
      must_stop = must_stop || pace_->should_exit();
      halt_look_at_ = now + halt_look_interval;
    }
    if (!must_stop) return;
    fail(ErrorKind::unavailable,
         "the job has to stop, and the cache has no room for {}, as {}; railyard scavenge saves "
         "what the cache holds",
         next_.name(), cause);
  }

  void pause() {
    for (const Held& held : all_.held_) {
      if (held.state != State::flushing || !held.end.valid() || is_ready(held.end)) continue;
      held.end.wait_for(look_interval);
      return;
    }
    if (!is_flushing()) runtime_.sleep(look_interval, {});
  }

  Holdings& all_;
  Peers& peers_;
  Runtime& runtime_;
  const Dataset& next_;
  const Level& level_;
  Pace* pace_;
  Instant began_;
  Instant halt_look_at_;
  std::string told_;
  bool has_retried_ = false;
  std::optional<Instant> retry_at_;
  Duration retry_pause_ = first_retry_pause;
};

void Holdings::make_room(const Dataset& next, Pace* pace) {
  const Level& level = levels_[next.level];
  look_at_all();
  evict();
  Wait wait(*this, next, pace);
  wait.run();
  tidy_container(level.options.bypass);

  std::size_t room = size_of(level);
  std::vector<std::string> in_use;
  for (const Held& held : held_) {
    in_use.push_back(held.dataset.id);
    if (room > 0 && wait.competes(held)) --room;
  }
  if (!level.options.bypass) space_.trim_inherited(level.cache, room, in_use);
  space_.prepare(level.cache.folder_of(next), next.level);
}

}  // namespace railyard::checkpoint
