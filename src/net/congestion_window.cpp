#include "net/congestion_window.hpp"

#include <algorithm>

namespace railyard {
namespace {

constexpr Duration round_length = 150ms;
constexpr Duration speed_ttl = 3s;
constexpr double weight_of_new_round = 0.5;
constexpr double worthwhile_gain = 1.3;
constexpr double saturated_share = 0.6;
// A full window may always grow until it holds harmless_queue_seconds of data. Beyond that it grows
// only if the last raise added speed, or as a trial every time_between_tries. Trials stop at
// max_tried_queue_seconds, so that a fault or a kill loses little.
constexpr double harmless_queue_seconds = 0.03;
constexpr double max_tried_queue_seconds = 0.4;
constexpr Duration time_between_tries = 3s;

// A window that holds more than this was a wrong guess: the link is slow as well as long.
constexpr double max_queue_seconds = 4;

// Each connection probes for bandwidth by itself, so many on one slow link overrun its queue. A
// window that loses more than this share is cut back to max_tried_queue_seconds. It keeps what the
// latency calls for, since a distant store needs many connections most of all when packets are
// lost.
constexpr double max_lost_share = 0.01;

std::uint64_t charge_for(std::uint64_t bytes) {
  return std::clamp(bytes, CongestionWindow::min_charge_bytes, CongestionWindow::max_charge_bytes);
}

}  // namespace

void CongestionWindow::start_at(std::uint64_t requests) {
  requests_for_latency_ = requests;
  if (is_initial_) window_bytes_ = std::max(min_initial_bytes(), requests * max_charge_bytes);
}

std::optional<double> CongestionWindow::speed(Instant now) const {
  return bulk_attempts_ == 0 && now - last_busy_ > speed_ttl ? std::nullopt : speed_;
}

bool CongestionWindow::is_saturated(Instant now) const {
  return speed(now) > saturated_share * best_speed_;
}

std::optional<double> CongestionWindow::time_for(std::uint64_t bytes, Instant now) const {
  const auto measured = speed(now);
  if (!measured) return std::nullopt;
  return static_cast<double>(queued_bytes_ + bytes) / std::max(*measured, 1.0);
}

void CongestionWindow::start(std::uint64_t bytes, Instant now) {
  speed_ = speed(now);
  count_time(now);
  ++attempts_;
  charged_bytes_ += charge_for(bytes);
  if (is_bulk(bytes)) {
    ++bulk_attempts_;
    queued_bytes_ += bytes;
  }
}

void CongestionWindow::advance(std::uint64_t moved_bytes, Instant now) {
  count_time(now);
  queued_bytes_ -= moved_bytes;
  round_bytes_ += moved_bytes;
  round_was_full_ = round_was_full_ || !has_credit();
  if (round_time_ >= round_length || (round_bytes_ >= 2 * window_bytes_ && round_time_ > 0s)) {
    end_round();
  }
}

void CongestionWindow::release(std::uint64_t bytes, std::uint64_t unmoved_bytes, Instant now) {
  count_time(now);
  --attempts_;
  charged_bytes_ -= charge_for(bytes);
  if (is_bulk(bytes)) {
    --bulk_attempts_;
    queued_bytes_ -= unmoved_bytes;
  }
}

void CongestionWindow::shrink(Instant now) {
  if (now - last_shrunk_ < round_length) return;
  last_shrunk_ = now;
  is_initial_ = false;
  window_bytes_ = std::max(window_bytes_ / 2, max_charge_bytes);
  speed_at_last_raise_ = 0;
}

void CongestionWindow::count_time(Instant now) {
  if (bulk_attempts_ > 0) {
    round_time_ += now - counted_until_;
    last_busy_ = now;
  }
  counted_until_ = now;
}

void CongestionWindow::end_round() {
  const double measured = static_cast<double>(round_bytes_) / to_seconds(round_time_);
  speed_ = speed_ ? *speed_ + weight_of_new_round * (measured - *speed_) : measured;

  best_speed_ = std::max(best_speed_, *speed_);
  is_initial_ = false;
  const double queue_seconds = static_cast<double>(window_bytes_) / std::max(*speed_, 1.0);
  const bool overruns =
      queue_seconds > max_tried_queue_seconds &&
      static_cast<double>(round_lost_bytes_) > max_lost_share * static_cast<double>(round_bytes_);
  if (overruns) last_overrun_ = counted_until_;
  // Losses come in bursts, so one round without any proves nothing.
  const bool may_grow = round_was_full_ && (queue_seconds <= max_tried_queue_seconds ||
                                            counted_until_ - last_overrun_ > time_between_tries);
  const bool is_too_wide =
      round_was_full_ && window_bytes_ > min_initial_bytes() && queue_seconds > max_queue_seconds;
  // Fewer requests than peers leave some peers idle, which is right only while it costs no speed.
  const std::uint64_t for_peers = *speed_ * worthwhile_gain > best_speed_ ? 2 : fan_out_;
  const std::uint64_t min_lossy_bytes =
      max_charge_bytes * std::max({std::uint64_t{2}, for_peers, requests_for_latency_});
  const bool gained = measured > worthwhile_gain * speed_at_last_raise_;
  const bool time_to_try = counted_until_ - last_raised_ > time_between_tries;
  const double allowed = time_to_try ? max_tried_queue_seconds : harmless_queue_seconds;
  if (is_too_wide || (overruns && window_bytes_ > min_lossy_bytes)) {
    window_bytes_ = std::max(window_bytes_ - window_bytes_ / 4,
                             is_too_wide ? min_initial_bytes() : min_lossy_bytes);
    speed_at_last_raise_ = measured;
  } else if (may_grow && (gained || queue_seconds < allowed)) {
    last_raised_ = counted_until_;
    window_bytes_ += std::max(window_bytes_ / 2, max_charge_bytes);
    speed_at_last_raise_ = measured;
  }
  if (overruns) window_bytes_ = std::max(window_bytes_, min_lossy_bytes);
  round_time_ = {};
  round_bytes_ = round_lost_bytes_ = 0;
  round_was_full_ = false;
}

}  // namespace railyard
