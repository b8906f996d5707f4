#include "checkpoint/policy.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/halt.hpp"

namespace railyard::checkpoint {
namespace {

// An application may call should_exit() at every step, which is too often for a request to S3.
constexpr Duration remote_poll_interval = 1s;

}  // namespace

void CheckpointPolicy::record_checkpoint(Instant started) {
  last_end_ = runtime_.now();
  spent_ += last_end_ - started;
  ++checkpoints_;
  last_poll_.reset();
  log_client_.try_post([](Container& container) {
    if (container.open()) count_checkpoint(container);
  });
}

bool CheckpointPolicy::need_checkpoint() {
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

bool CheckpointPolicy::is_out_of_time() const {
  return options_.end_time && Timestamp(Duration(runtime_.wall_time_ns())) >= *options_.end_time;
}

bool CheckpointPolicy::should_exit() {
  if (!last_poll_ || !container_config_.container.bucket ||
      runtime_.now() - *last_poll_ >= remote_poll_interval) {
    const auto answer = log_client_.ask([](Container& container) {
      return container.open() ? read_halt(container.state()) : Halt{};
    });
    if (answer) halt_ = *answer;
    last_poll_ = runtime_.now();
  }
  const Timestamp now{Duration(runtime_.wall_time_ns())};
  const Halt supervisors = halt_of_supervisor(container_config_.config.settings.environment());
  return std::ranges::any_of(
      std::array{halt_, Halt{.before = options_.end_time}, supervisors},
      [&](const Halt& halt) { return halt.is_due(now, options_.halt_margin); });
}

}  // namespace railyard::checkpoint
