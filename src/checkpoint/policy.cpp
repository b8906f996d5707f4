#include "checkpoint/policy.hpp"

#include "checkpoint/halt.hpp"

namespace railyard::checkpoint {
namespace {

// An application may call should_exit() at every step, which is too often for a request to S3.
constexpr Duration remote_look_interval = 1s;

}  // namespace

void Pace::note_checkpoint(Instant started) {
  last_end_ = runtime_.now();
  spent_ += last_end_ - started;
  ++checkpoints_;
  looked_.reset();
  liaison_.try_post([](Container& container) {
    if (container.open()) count_checkpoint(container);
  });
}

bool Pace::need_checkpoint() {
  const Instant now = runtime_.now();
  ++calls_;
  if (options_.checkpoint_calls > 0 && calls_ % options_.checkpoint_calls == 0) return true;
  if (options_.checkpoint_period > 0s && now - last_end_ >= options_.checkpoint_period) return true;
  if (options_.checkpoint_overhead > 0) {
    const double next =
        checkpoints_ == 0 ? 0 : to_seconds(spent_) / static_cast<double>(checkpoints_);
    if (100 * (to_seconds(spent_) + next) <=
        options_.checkpoint_overhead * (to_seconds(now - began_) + next))
      return true;
  }
  return should_exit();
}

bool Pace::is_out_of_time() const {
  return options_.end_time && Timestamp(Duration(runtime_.wall_time_ns())) >= *options_.end_time;
}

bool Pace::should_exit() {
  if (!looked_ || !site_.container.bucket || runtime_.now() - *looked_ >= remote_look_interval) {
    const auto answer = liaison_.try_post([](Container& container) {
      return container.open() ? read_halt(container.state()) : Halt{};
    });
    if (answer) halt_ = liaison_.await(*answer).value_or(halt_);
    looked_ = runtime_.now();
  }
  const Timestamp now{Duration(runtime_.wall_time_ns())};
  return is_time_to_halt(halt_, now, options_.halt_margin) ||
         is_time_to_halt({.before = options_.end_time}, now, options_.halt_margin);
}

}  // namespace railyard::checkpoint
