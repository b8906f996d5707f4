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
// window that loses more than this share is cut back to max_tried_queue_seconds.
constexpr double max_lost_share = 0.01;

std::uint64_t charge_for(std::uint64_t bytes) {
  return std::clamp(bytes, CongestionWindow::min_charge_bytes, CongestionWindow::max_charge_bytes);
}

}  // namespace

void CongestionWindow::start_at(std::uint64_t requests) {
  if (!is_initial_) return;
  window_bytes_ = std::max(min_initial_bytes(), requests * max_charge_bytes);
  // A distant store needs many connections most of all when packets are lost.
  heeds_loss_ = window_bytes_ == min_initial_bytes();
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
  const bool is_too_wide =
      round_was_full_ && window_bytes_ > min_initial_bytes() && queue_seconds > max_queue_seconds;
  const bool gained = measured > worthwhile_gain * speed_at_last_raise_;
  const bool time_to_try = counted_until_ - last_raised_ > time_between_tries;
  const double allowed = time_to_try ? max_tried_queue_seconds : harmless_queue_seconds;
  if (is_too_wide) {
    window_bytes_ = std::max(window_bytes_ - window_bytes_ / 4, min_initial_bytes());
    speed_at_last_raise_ = measured;
  } else if (respond_to_loss(*speed_, queue_seconds)) {
    speed_at_last_raise_ = measured;
  } else if (round_was_full_ && (gained || queue_seconds < allowed)) {
    last_raised_ = counted_until_;
    window_bytes_ += std::max(window_bytes_ / 2, max_charge_bytes);
    speed_at_last_raise_ = measured;
  }
  round_time_ = {};
  round_bytes_ = round_lost_bytes_ = 0;
  round_was_full_ = false;
}

// Returns whether loss has decided the window for this round.
bool CongestionWindow::respond_to_loss(double speed, double queue_seconds) {
  if (!heeds_loss_) return false;
  if (bytes_before_loss_ > window_bytes_ && round_was_full_ &&
      speed * worthwhile_gain < best_speed_) {
    // Narrowing has cost speed, so the loss was not of this window's making.
    window_bytes_ = bytes_before_loss_;
    heeds_loss_ = false;
    return true;
  }
  if (queue_seconds <= max_tried_queue_seconds) return false;
  if (static_cast<double>(round_lost_bytes_) > max_lost_share * static_cast<double>(round_bytes_)) {
    last_loss_ = counted_until_;
    bytes_before_loss_ = std::max(bytes_before_loss_, window_bytes_);
    window_bytes_ = std::min(window_bytes_, std::max(window_bytes_ * 3 / 4, 2 * max_charge_bytes));
  }
  // Losses come in bursts, so one round without any proves nothing.
  return counted_until_ - last_loss_ < time_between_tries;
}

}  // namespace railyard
