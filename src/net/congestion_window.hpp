#pragma once

#include <cstdint>
#include <optional>

#include "base/units.hpp"

namespace railyard {

/// Flow control for one direction of a rail, an endpoint or a path: the bytes in flight, the
/// measured speed, and whether another attempt may start. Not thread-safe.
///
/// Credits are counted in bytes, so one window suits two large requests or forty small ones. The
/// window starts as small as the store's latency allows, so that requests are bound to paths late,
/// and grows while growth adds speed. It narrows if its connections overrun a link's queue.
class CongestionWindow {
 public:
  static constexpr std::uint64_t max_charge_bytes = 5 * mib;
  static constexpr std::uint64_t min_charge_bytes = 256 * kib;

  /// `fan_out` scales the initial window: the number of endpoints per rail for a rail's window, and
  /// of rails per endpoint for an endpoint's.
  explicit CongestionWindow(std::uint64_t fan_out = 1)
      : fan_out_(fan_out), window_bytes_(min_initial_bytes()) {}

  /// Sets the initial window to this many large requests, if that is more than the minimum. Does
  /// nothing once the window has been measured or shrunk.
  void start_at(std::uint64_t requests);

  /// Whether a request is large enough to measure speed. A smaller one only measures the round
  /// trip.
  static bool is_bulk(std::uint64_t bytes) { return bytes >= min_charge_bytes; }

  [[nodiscard]] bool has_credit() const { return charged_bytes_ < window_bytes_; }
  [[nodiscard]] bool is_idle() const { return charged_bytes_ == 0 && queued_bytes_ == 0; }
  [[nodiscard]] std::uint64_t large_requests() const {
    return divide_up(window_bytes_, max_charge_bytes);
  }
  [[nodiscard]] unsigned attempts() const { return attempts_; }
  [[nodiscard]] std::uint64_t queued_bytes() const { return queued_bytes_; }
  /// Bytes a second while busy. Unknown after a few idle seconds, so that it gets measured again.
  [[nodiscard]] std::optional<double> speed(Instant now) const;
  /// Whether the link is about as fast now as it has ever been, so that one more request would only
  /// slow the others.
  [[nodiscard]] bool is_saturated(Instant now) const;
  /// Seconds to move the queued bytes and `bytes` more. Nothing if the speed is unknown.
  [[nodiscard]] std::optional<double> time_for(std::uint64_t bytes, Instant now) const;

  void start(std::uint64_t bytes, Instant now);
  void advance(std::uint64_t moved_bytes, Instant now);
  /// Counts bytes that TCP has had to send again.
  void note_loss(std::uint64_t lost_bytes) { round_lost_bytes_ += lost_bytes; }
  void release(std::uint64_t bytes, std::uint64_t unmoved_bytes, Instant now);
  /// Halves the window, because the server asked for less load.
  void shrink(Instant now);

 private:
  [[nodiscard]] std::uint64_t min_initial_bytes() const {
    return max_charge_bytes * (fan_out_ + 1);
  }
  void count_time(Instant now);
  void end_round();
  bool respond_to_loss(double speed, double queue_seconds);

  unsigned attempts_ = 0;
  unsigned bulk_attempts_ = 0;
  std::uint64_t queued_bytes_ = 0;
  std::uint64_t charged_bytes_ = 0;
  std::uint64_t fan_out_;
  std::uint64_t window_bytes_;
  bool is_initial_ = true;

  std::optional<double> speed_;
  double best_speed_ = 0;
  double speed_at_last_raise_ = 0;
  Instant counted_until_;
  Instant last_busy_;
  Instant last_shrunk_;
  Instant last_raised_;
  bool heeds_loss_ = true;
  std::uint64_t bytes_before_loss_ = 0;
  Instant last_loss_;
  Duration round_time_{};
  std::uint64_t round_bytes_ = 0;
  std::uint64_t round_lost_bytes_ = 0;
  bool round_was_full_ = false;
};

}  // namespace railyard
