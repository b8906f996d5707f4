#include "net/hedged_request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace railyard {
namespace {

constexpr Duration first_back_off = 50ms;
constexpr Duration longest_back_off = 2s;
constexpr int patient_timeouts = 10;

// An attempt on a live path is hedged after this many times the usual silence of other requests.
constexpr int silences_allowed = 6;
constexpr Duration least_silence_allowed = 700ms;
constexpr Duration first_silence_allowed = 3s;
constexpr double races_earned_by_an_answer = 0.01;
constexpr double most_races_saved = 4;

// A slow attempt is hedged only once its speed has been measured, and only for a clear gain.
constexpr Duration least_age_to_race = 300ms;
constexpr double race_gain_ratio = 1.5;
constexpr double race_gain_seconds = 0.15;

// A small download ends too soon for its speed to be measured, so its age is compared with the
// average time of small downloads.
constexpr std::uint64_t largest_small_download_bytes = 4 * mib;
constexpr std::int64_t small_downloads_averaged = 32;
constexpr int usual_times_allowed = 5;
constexpr Duration least_lateness = 100ms;

Duration back_off(unsigned times) {
  return std::min(first_back_off * (1 << std::min(times, 8U)), longest_back_off);
}

}  // namespace

Errand::Errand(Yard& yard, Demand demand)
    : yard_(yard),
      selector_(yard.selector),
      demand_(std::move(demand)),
      queue_(yard.queues[static_cast<std::size_t>(demand_.direction)]),
      last_progress_(now()) {}

Errand::~Errand() {
  leave_queue();
  for (std::size_t slot = 0; slot < slots; ++slot) drop(slot);
}

Errand::Step Errand::next() {
  if (is_out_of_time()) return {Step::Kind::give_up};
  if (slots_[0] && slots_[1]) return settle_race();
  if (slots_[0] || slots_[1]) return second_flight(slots_[0] ? 0 : 1);
  return first_flight();
}

bool Errand::is_out_of_time() const {
  const Duration timeout = demand_.timeout.value_or(selector_.policy().transaction_timeout);
  if (refused_since_ && (now() - std::max(*refused_since_, yard_.last_answer) > timeout ||
                         now() - *refused_since_ > patient_timeouts * timeout)) {
    return true;
  }
  const bool thinking = demand_.patient && std::ranges::any_of(slots_, [&](const auto& slot) {
                          return slot && selector_.health().reach(slot->flight.path) != Reach::dead;
                        });
  return now() - last_progress_ > (thinking ? patient_timeouts * timeout : timeout);
}

Errand::Step Errand::first_flight() {
  if (resends_ > selector_.policy().retry_count) return {Step::Kind::give_up};
  if (now() < not_before_) return {};
  const bool queues = Lane::is_bulk(bytes_to_move()) && !demand_.path;
  if (queues && !place_)
    place_ = queue_.insert(tried_.empty() ? queue_.end() : queue_.begin(), this);
  // Waiting behind others that are moving is progress too.
  if (place_) last_progress_ = std::max(last_progress_, yard_.last_progress);
  if (place_ && queue_.front() != this) return {};

  const auto path = selector_.choose({demand_, bytes_to_move(), tried_});
  if (!path) return {};
  leave_queue();
  return launch(0, *path);
}

Errand::Trouble Errand::examine(Slot& slot) {
  Health& health = selector_.health();
  const Flight& flight = slot.flight;
  const Duration silence = now() - flight.last_progress;
  if (health.reach(flight.path) == Reach::dead) return Trouble::cut_off;
  if (silence < health.patience()) return Trouble::none;
  if (health.revived_at(flight.path) > flight.last_progress) return Trouble::cut_off;

  if (now() >= slot.next_doubt) {
    health.doubt(flight.path, now() - health.patience());
    slot.next_doubt = now() + std::clamp<Duration>(silence, health.patience(), 1s);
  }
  if (demand_.patient) return Trouble::none;
  const Duration allowed =
      yard_.usual_silence ? std::max(least_silence_allowed, silences_allowed * *yard_.usual_silence)
                          : first_silence_allowed;
  const Duration at_last =
      std::max(first_silence_allowed, selector_.policy().transaction_timeout / 3);
  const bool overdue = (silence > allowed && yard_.race_allowance >= 1) || silence > at_last;
  return overdue ? Trouble::silent : Trouble::none;
}

bool Errand::is_small_download() const {
  return demand_.resumes && demand_.bytes <= largest_small_download_bytes;
}

bool Errand::is_late(const Flight& flight) const {
  return is_small_download() && yard_.small_downloads >= small_downloads_averaged &&
         yard_.race_allowance >= 1 &&
         now() - flight.started >
             std::max(least_lateness, usual_times_allowed * yard_.usual_small_download);
}

Errand::Step Errand::second_flight(std::size_t slot) {
  Slot& own = *slots_[slot];
  Trouble trouble = examine(own);
  if (demand_.path || resends_ >= selector_.policy().retry_count || now() < not_before_) return {};
  if (trouble == Trouble::none && is_late(own.flight)) trouble = Trouble::late;
  if (trouble == Trouble::none) {
    const bool may_be_last = queue_.empty() && Lane::is_bulk(own.flight.bytes) &&
                             own.flight.moved_bytes > 0 &&
                             own.flight.moved_bytes < own.flight.bytes &&
                             now() - own.flight.first_progress >= least_age_to_race;
    if (!may_be_last) return {};
    trouble = Trouble::slow;
  }

  const bool stalled = trouble != Trouble::slow;
  std::vector<std::size_t> avoided = tried_;
  if (stalled) avoided.push_back(own.flight.path);
  const auto path = selector_.choose({demand_, bytes_to_move(), avoided, stalled});
  if (!path || (!stalled && !is_worth_racing(own.flight, *path))) return {};

  own.raced_for = trouble;
  tried_ = std::move(avoided);
  ++resends_;
  if (stalled) selector_.leave(own.flight);
  if (trouble == Trouble::silent || trouble == Trouble::late) yard_.race_allowance -= 1;
  return launch(1 - slot, *path);
}

bool Errand::is_worth_racing(const Flight& flight, std::size_t path) const {
  const auto left = selector_.time_left(flight);
  const auto instead = selector_.time_for(path, demand_.direction, bytes_to_move());
  if (path == flight.path || !left || !instead) return false;
  // A distant or slow server would keep the hedge waiting just as long for its first byte.
  const double wait = to_seconds(flight.first_progress - flight.started);
  return *left > (wait + *instead) * race_gain_ratio + race_gain_seconds;
}

// Called while two attempts are running. Drops one if the hedge has stalled too, which frees a slot
// for another hedge, or if the original has recovered from its stall and is ahead.
Errand::Step Errand::settle_race() {
  const std::size_t first = slots_[0]->flight.started <= slots_[1]->flight.started ? 0 : 1;
  Slot& original = *slots_[first];
  Slot& rival = *slots_[1 - first];
  const bool original_stuck = examine(original) != Trouble::none;
  if (examine(rival) != Trouble::none) return drop(original_stuck ? first : 1 - first);

  const bool came_back = original.raced_for != Trouble::slow &&
                         original.flight.last_progress > rival.flight.started &&
                         now() - original.flight.last_progress < selector_.health().patience() / 2;
  const bool is_ahead =
      original.offset + original.flight.moved_bytes > rival.offset + rival.flight.moved_bytes;
  return came_back && is_ahead && !demand_.resumes ? drop(1 - first) : Step{};
}

Errand::Step Errand::launch(std::size_t slot, std::size_t path) {
  slots_[slot] = {selector_.board(path, demand_.direction, bytes_to_move()), resume_offset_};
  return {Step::Kind::launch, slot, path};
}

Errand::Step Errand::drop(std::size_t slot) {
  if (slots_[slot]) selector_.leave(slots_[slot]->flight);
  slots_[slot].reset();
  return {Step::Kind::drop, slot};
}

void Errand::leave_queue() {
  if (place_) queue_.erase(*std::exchange(place_, std::nullopt));
}

void Errand::advance(std::size_t slot, std::uint64_t moved_bytes) {
  Slot& own = slots_[slot].value();
  if (moved_bytes > own.flight.moved_bytes) {
    last_progress_ = yard_.last_progress = now();
    own.next_doubt = {};
  }
  selector_.advance(own.flight, moved_bytes);
  if (demand_.resumes) {
    resume_offset_ = std::clamp(own.offset + moved_bytes, resume_offset_, demand_.bytes);
  }
}

void Errand::end(std::size_t slot, Outcome outcome, std::string cause) {
  const Slot own = slots_[slot].value();
  if (outcome == Outcome::answered) return win(slot);
  drop(slot);
  tried_.push_back(own.flight.path);
  last_cause_ = cause;

  if (outcome == Outcome::busy) {
    selector_.note_busy(own.flight);
    last_progress_ = now();
    refused_since_ = refused_since_.value_or(now());
    not_before_ = now() + selector_.runtime().jitter(back_off(++refusals_));
    return;
  }
  refused_since_.reset();
  // A request that is pinned to a path is a measurement, so its failure is reported, not retried.
  if (demand_.path) resends_ = selector_.policy().retry_count + 1;
  if (outcome == Outcome::unreachable) {
    selector_.health().unreachable(own.flight.path, std::move(cause));
    return;
  }
  selector_.health().failed(own.flight.path, std::move(cause));
  // The first retry goes at once: another path is likely to work.
  if (resends_ > 0) not_before_ = now() + selector_.runtime().jitter(back_off(resends_ - 1));
  if (!slots_[1 - slot]) ++resends_;
}

void Errand::win(std::size_t slot) {
  const Flight flight = slots_[slot].value().flight;
  drop(slot);
  selector_.note_success(flight);
  yard_.last_answer = yard_.last_progress = now();
  yard_.race_allowance += races_earned_by_an_answer;
  if (!demand_.patient) {
    // The estimate rises at once and decays slowly, so that it tracks the slower replies.
    const Duration usual = yard_.usual_silence.value_or(0s);
    yard_.usual_silence = std::max(flight.longest_silence, usual - usual / 16);
  }

  if (is_small_download()) {
    const auto weight = std::min(++yard_.small_downloads, small_downloads_averaged);
    yard_.usual_small_download += (now() - flight.started - yard_.usual_small_download) / weight;
  }

  const std::optional<Slot>& loser = slots_[1 - slot];
  const Trouble trouble = loser ? loser->raced_for : Trouble::none;
  // A late bulk attempt lowers its links' measured speed. A small one does not, so it has to count
  // against the path's health.
  const bool was_mute =
      (trouble == Trouble::silent && loser->flight.last_progress < flight.started) ||
      (trouble == Trouble::late && loser->flight.moved_bytes == 0 && !Lane::is_bulk(flight.bytes));
  if (was_mute)
    selector_.health().failed(loser->flight.path, "no reply, while others were answering");
  if (was_mute || trouble == Trouble::late) yard_.race_allowance += 1;
  yard_.race_allowance = std::min(yard_.race_allowance, most_races_saved);
}

std::string Errand::post_mortem() const {
  if (demand_.path) return last_cause_.empty() ? "no answer" : last_cause_;
  const PathPolicy& policy = selector_.policy();
  std::vector<std::string> rails;
  for (const Rail& rail : selector_.fabric().rails) rails.push_back(rail.name);
  const Fabric& fabric = selector_.fabric();
  const auto at = [&](std::size_t path, std::string_view cause) {
    return fmt::format("endpoint {}: {}", fabric.endpoints[fabric.paths[path].endpoint].name,
                       cause);
  };
  std::vector<std::string> found;
  if (std::string sick = selector_.health().diagnosis(); !sick.empty()) found.push_back(sick);
  if (!tried_.empty() && !last_cause_.empty() && (found.empty() || refused_since_)) {
    found.push_back(at(tried_.back(), last_cause_));
  }
  for (const auto& slot : slots_) {
    if (slot && selector_.health().reach(slot->flight.path) != Reach::dead) {
      found.push_back(at(slot->flight.path, "no reply"));
    }
  }
  if (found.empty()) found.emplace_back("no path has answered");
  const std::string limit =
      resends_ > policy.retry_count
          ? fmt::format("after {} tries (--retry-count)", resends_)
          : fmt::format("after {:g} s without progress (--transaction-timeout)",
                        to_seconds(demand_.timeout.value_or(policy.transaction_timeout)));
  return fmt::format("gave up {} on {} ({})", limit, join(rails, ","), join(found, ", "));
}

}  // namespace railyard
