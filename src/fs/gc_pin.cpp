#include "fs/gc_pin.hpp"

namespace railyard::fs {
namespace {

constexpr Duration renewed_after = 60s;

}  // namespace

void Hold::post(std::uint64_t epoch) {
  post_hold(container_.store(), id_, epoch);
  epoch_ = epoch;
  posted_ = container_.context().runtime.now();
}

void Hold::catch_up() {
  if (!container_.open()) fail_destroyed(container_.store());
  refuse_if_destroyed(container_);
}

EditDestination Hold::destination() {
  const std::lock_guard lock(mutex_);
  ++uses_;
  destination_ ? witness_.require() : witness_.require_now();
  // The placement is taken afresh, as a pool's targets can be disabled and enabled.
  if (destination_) return {destination_->epoch, container_.placement()};
  catch_up();
  if (container_.state().number < epoch_.value_or(nothing)) post(container_.state().number);
  // A garbage collection that missed the pin began before this second read of the log, so it spares
  // the epoch that is read here.
  catch_up();
  return destination_.emplace(EditDestination{container_.state().number, container_.placement()});
}

void Hold::extend_to(std::uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  ++uses_;
  if (epoch >= epoch_.value_or(nothing)) return;
  witness_.require_now();
  post(epoch);
}

std::uint64_t Hold::uses() const {
  const std::lock_guard lock(mutex_);
  return uses_;
}

void Hold::move_to(std::uint64_t epoch, std::uint64_t uses) {
  const std::lock_guard lock(mutex_);
  if (!epoch_) return;
  if (uses != uses_) epoch = *epoch_;
  if (epoch == nothing) {
    destination_.reset();
    epoch_.reset();
    remove_hold(container_.store(), id_);
  } else if (container_.context().runtime.now() - posted_ >= renewed_after) {
    destination_.reset();
    witness_.require_now();
    post(std::max(epoch, *epoch_));
  }
}

}  // namespace railyard::fs
