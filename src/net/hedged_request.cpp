#include "net/hedged_request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace railyard {
namespace {

constexpr Duration first_back_off = 50ms;
constexpr Duration max_back_off = 2s;
constexpr int long_running_timeout_factor = 10;

// An attempt on a live path is hedged after this many times the usual silence of other requests.
constexpr int silences_allowed = 6;
constexpr Duration min_silence_allowed = 700ms;
constexpr Duration first_silence_allowed = 3s;
constexpr double hedge_budget_per_answer = 0.01;
constexpr double max_hedge_budget = 4;

// A slow attempt is hedged only once its speed has been measured, and only for a clear gain.
constexpr Duration min_age_to_hedge = 300ms;
constexpr double hedge_gain_ratio = 1.5;
constexpr double hedge_gain_seconds = 0.15;

// A small download ends too soon for its speed to be measured, so its age is compared with the
// average time of small downloads.
constexpr std::uint64_t max_small_download_bytes = 4 * mib;
constexpr std::int64_t small_downloads_averaged = 32;
constexpr int usual_times_allowed = 5;
constexpr Duration min_lateness = 100ms;

Duration back_off(unsigned times) {
  return std::min(first_back_off * (1 << std::min(times, 8U)), max_back_off);
}

}  // namespace

HedgedRequest::HedgedRequest(RequestScheduler& scheduler, RequestOptions options)
    : scheduler_(scheduler),
      selector_(scheduler.selector),
      options_(std::move(options)),
      queue_(scheduler.queues[static_cast<std::size_t>(options_.direction)]),
      last_progress_(now()) {}

HedgedRequest::~HedgedRequest() {
  leave_queue();
  for (std::size_t slot = 0; slot < slots; ++slot) drop(slot);
}

HedgedRequest::Step HedgedRequest::next() {
  if (is_out_of_time()) return {Step::Kind::give_up};
  if (slots_[0] && slots_[1]) return resolve_hedge();
  if (slots_[0] || slots_[1]) return consider_hedge(slots_[0] ? 0 : 1);
  return consider_attempt();
}

bool HedgedRequest::is_out_of_time() const {
  const Duration timeout = options_.timeout.value_or(selector_.policy().transaction_timeout);
  if (busy_since_ && (now() - std::max(*busy_since_, scheduler_.last_answer) > timeout ||
                      now() - *busy_since_ > long_running_timeout_factor * timeout)) {
    return true;
  }
  const bool may_still_reply =
      options_.long_running && std::ranges::any_of(slots_, [&](const auto& slot) {
        return slot && selector_.health().liveness(slot->attempt.path) != Liveness::dead;
      });
  return now() - last_progress_ >
         (may_still_reply ? long_running_timeout_factor * timeout : timeout);
}

HedgedRequest::Step HedgedRequest::consider_attempt() {
  if (retries_ > selector_.policy().retry_count) return {Step::Kind::give_up};
  if (now() < not_before_) return {};
  const bool queues = CongestionWindow::is_bulk(bytes_to_move()) && !options_.path;
  if (queues && !queue_position_)
    queue_position_ = queue_.insert(tried_.empty() ? queue_.end() : queue_.begin(), this);
  // Waiting behind others that are moving is progress too.
  if (queue_position_) last_progress_ = std::max(last_progress_, scheduler_.last_progress);
  if (queue_position_ && queue_.front() != this) return {};

  const auto path = selector_.choose({options_, bytes_to_move(), tried_});
  if (!path) return {};
  leave_queue();
  return launch(0, *path);
}

HedgedRequest::HedgeReason HedgedRequest::check_for_stall(Slot& slot) {
  Health& health = selector_.health();
  const Attempt& attempt = slot.attempt;
  const Duration silence = now() - attempt.last_progress;
  if (health.liveness(attempt.path) == Liveness::dead) return HedgeReason::cut_off;
  if (silence < health.suspect_timeout()) return HedgeReason::none;
  if (health.revived_at(attempt.path) > attempt.last_progress) return HedgeReason::cut_off;

  if (now() >= slot.next_suspect_check) {
    health.mark_suspect(attempt.path, now() - health.suspect_timeout());
    slot.next_suspect_check = now() + std::clamp<Duration>(silence, health.suspect_timeout(), 1s);
  }
  if (options_.long_running) return HedgeReason::none;
  const Duration allowed =
      scheduler_.usual_silence
          ? std::max(min_silence_allowed, silences_allowed * *scheduler_.usual_silence)
          : first_silence_allowed;
  const Duration at_last =
      std::max(first_silence_allowed, selector_.policy().transaction_timeout / 3);
  const bool overdue = (silence > allowed && scheduler_.hedge_budget >= 1) || silence > at_last;
  return overdue ? HedgeReason::silent : HedgeReason::none;
}

bool HedgedRequest::is_small_download() const {
  return options_.resumes && options_.bytes <= max_small_download_bytes;
}

bool HedgedRequest::is_late(const Attempt& attempt) const {
  return is_small_download() && scheduler_.small_downloads >= small_downloads_averaged &&
         scheduler_.hedge_budget >= 1 &&
         now() - attempt.started >
             std::max(min_lateness, usual_times_allowed * scheduler_.usual_small_download);
}

HedgedRequest::Step HedgedRequest::consider_hedge(std::size_t slot) {
  Slot& own = *slots_[slot];
  HedgeReason reason = check_for_stall(own);
  if (options_.path || retries_ >= selector_.policy().retry_count || now() < not_before_) return {};
  if (reason == HedgeReason::none && is_late(own.attempt)) reason = HedgeReason::late;
  if (reason == HedgeReason::none) {
    const bool may_be_last = queue_.empty() && CongestionWindow::is_bulk(own.attempt.bytes) &&
                             own.attempt.moved_bytes > 0 &&
                             own.attempt.moved_bytes < own.attempt.bytes &&
                             now() - own.attempt.first_progress >= min_age_to_hedge;
    if (!may_be_last) return {};
    reason = HedgeReason::slow;
  }

  const bool stalled = reason != HedgeReason::slow;
  std::vector<std::size_t> avoided = tried_;
  if (stalled) avoided.push_back(own.attempt.path);
  const auto path = selector_.choose({options_, bytes_to_move(), avoided, stalled,
                                      stalled ? std::optional(last_progress_) : std::nullopt});
  if (!path || (!stalled && !is_worth_hedging(own.attempt, *path))) return {};

  own.hedged_for = reason;
  tried_ = std::move(avoided);
  ++retries_;
  if (stalled) selector_.release(own.attempt);
  if (reason == HedgeReason::silent || reason == HedgeReason::late) scheduler_.hedge_budget -= 1;
  return launch(1 - slot, *path);
}

bool HedgedRequest::is_worth_hedging(const Attempt& attempt, std::size_t path) const {
  const auto left = selector_.time_left(attempt);
  const auto instead = selector_.time_for(path, options_.direction, bytes_to_move());
  if (path == attempt.path || !left || !instead || selector_.shares_bottleneck(attempt, path))
    return false;
  // A distant or slow server would keep the hedge waiting just as long for its first byte.
  const double wait = to_seconds(attempt.first_progress - attempt.started);
  return *left > (wait + *instead) * hedge_gain_ratio + hedge_gain_seconds;
}

// Called while two attempts are running. Drops one if the hedge has stalled too, which frees a slot
// for another hedge, or if the original has recovered from its stall and is ahead.
HedgedRequest::Step HedgedRequest::resolve_hedge() {
  const std::size_t first = slots_[0]->attempt.started <= slots_[1]->attempt.started ? 0 : 1;
  Slot& original = *slots_[first];
  Slot& hedge = *slots_[1 - first];
  const bool original_stuck = check_for_stall(original) != HedgeReason::none;
  if (check_for_stall(hedge) != HedgeReason::none) return drop(original_stuck ? first : 1 - first);

  const bool came_back =
      original.hedged_for != HedgeReason::slow &&
      original.attempt.last_progress > hedge.attempt.started &&
      now() - original.attempt.last_progress < selector_.health().suspect_timeout() / 2;
  const bool is_ahead =
      original.offset + original.attempt.moved_bytes > hedge.offset + hedge.attempt.moved_bytes;
  return came_back && is_ahead && !options_.resumes ? drop(1 - first) : Step{};
}

HedgedRequest::Step HedgedRequest::launch(std::size_t slot, std::size_t path) {
  slots_[slot] = {selector_.start(path, options_.direction, bytes_to_move()), resume_offset_};
  return {Step::Kind::launch, slot, path};
}

HedgedRequest::Step HedgedRequest::drop(std::size_t slot) {
  if (slots_[slot]) selector_.release(slots_[slot]->attempt);
  slots_[slot].reset();
  return {Step::Kind::drop, slot};
}

void HedgedRequest::leave_queue() {
  if (queue_position_) queue_.erase(*std::exchange(queue_position_, std::nullopt));
}

void HedgedRequest::advance(std::size_t slot, std::uint64_t moved_bytes) {
  Slot& own = slots_[slot].value();
  if (moved_bytes > own.attempt.moved_bytes) {
    last_progress_ = scheduler_.last_progress = now();
    own.next_suspect_check = {};
  }
  selector_.advance(own.attempt, moved_bytes);
  if (options_.resumes) {
    resume_offset_ = std::clamp(own.offset + moved_bytes, resume_offset_, options_.bytes);
  }
}

void HedgedRequest::end(std::size_t slot, Outcome outcome, std::string cause) {
  const Slot own = slots_[slot].value();
  if (outcome == Outcome::answered) return finish(slot);
  drop(slot);
  tried_.push_back(own.attempt.path);
  last_cause_ = cause;

  if (outcome == Outcome::busy || outcome == Outcome::key_busy) {
    selector_.health().heard(own.attempt.path);
    if (outcome == Outcome::busy) selector_.note_busy(own.attempt);
    last_progress_ = now();
    busy_since_ = busy_since_.value_or(now());
    not_before_ = now() + selector_.runtime().jitter(back_off(++busy_replies_));
    return;
  }
  busy_since_.reset();
  // A request that is pinned to a path is a measurement, so its failure is reported, not retried.
  if (options_.path) retries_ = selector_.policy().retry_count + 1;
  if (outcome == Outcome::unreachable) {
    selector_.health().unreachable(own.attempt.path, std::move(cause));
    return;
  }
  selector_.health().failed(own.attempt.path, std::move(cause));
  // The first retry goes at once: another path is likely to work.
  if (retries_ > 0) not_before_ = now() + selector_.runtime().jitter(back_off(retries_ - 1));
  if (!slots_[1 - slot]) ++retries_;
}

void HedgedRequest::finish(std::size_t slot) {
  const Attempt attempt = slots_[slot].value().attempt;
  drop(slot);
  selector_.note_success(attempt);
  scheduler_.last_answer = scheduler_.last_progress = now();
  scheduler_.hedge_budget += hedge_budget_per_answer;
  if (!options_.long_running) {
    // The estimate rises at once and decays slowly, so that it tracks the slower replies.
    const Duration usual = scheduler_.usual_silence.value_or(0s);
    scheduler_.usual_silence = std::max(attempt.max_silence, usual - usual / 16);
  }

  if (is_small_download()) {
    const auto weight = std::min(++scheduler_.small_downloads, small_downloads_averaged);
    scheduler_.usual_small_download +=
        (now() - attempt.started - scheduler_.usual_small_download) / weight;
  }

  const std::optional<Slot>& loser = slots_[1 - slot];
  const HedgeReason reason = loser ? loser->hedged_for : HedgeReason::none;
  // On a full link, TCP starves some connections that were moving well. Their paths are sound.
  const bool was_starved = loser && CongestionWindow::is_bulk(loser->attempt.moved_bytes) &&
                           loser->attempt.moved_bytes < loser->attempt.bytes &&
                           selector_.shares_bottleneck(loser->attempt, attempt.path);
  // A late bulk attempt lowers its links' measured speed. A small one does not, so it has to count
  // against the path's health.
  const bool was_mute =
      (reason == HedgeReason::silent && loser->attempt.last_progress < attempt.started) ||
      (reason == HedgeReason::late && loser->attempt.moved_bytes == 0 &&
       !CongestionWindow::is_bulk(attempt.bytes));
  if (was_mute && !was_starved)
    selector_.health().failed(loser->attempt.path, "no reply, while others were answering");
  if (was_mute || reason == HedgeReason::late) scheduler_.hedge_budget += 1;
  scheduler_.hedge_budget = std::min(scheduler_.hedge_budget, max_hedge_budget);
}

std::string HedgedRequest::failure_summary() const {
  if (options_.path) return last_cause_.empty() ? "no answer" : last_cause_;
  const PathPolicy& policy = selector_.policy();
  std::vector<std::string> rails;
  for (const Rail& rail : selector_.path_set().rails) rails.push_back(rail.name);
  const PathSet& path_set = selector_.path_set();
  const auto at = [&](std::size_t path, std::string_view cause) {
    return fmt::format("endpoint {}: {}", path_set.endpoints[path_set.paths[path].endpoint].name,
                       cause);
  };
  std::vector<std::string> found;
  if (std::string sick = selector_.health().diagnosis(); !sick.empty()) found.push_back(sick);
  if (!tried_.empty() && !last_cause_.empty() && (found.empty() || busy_since_)) {
    found.push_back(at(tried_.back(), last_cause_));
  }
  for (const auto& slot : slots_) {
    if (slot && selector_.health().liveness(slot->attempt.path) != Liveness::dead) {
      found.push_back(at(slot->attempt.path, "no reply"));
    }
  }
  if (found.empty()) found.emplace_back("no path has answered");
  const std::string limit =
      retries_ > policy.retry_count
          ? fmt::format("after {} tries (--retry-count)", retries_)
          : fmt::format("after {:g} s without progress (--transaction-timeout)",
                        to_seconds(options_.timeout.value_or(policy.transaction_timeout)));
  return fmt::format("gave up {} on {} ({})", limit, join(rails, ","), join(found, ", "));
}

}  // namespace railyard
