#include "fs/hold.hpp"

namespace railyard::fs {
namespace {

constexpr Duration renewed_after = 60s;

}  // namespace

void Hold::post(std::uint64_t epoch) {
  post_hold(container_.store(), id_, epoch);
  epoch_ = epoch;
  posted_ = container_.context().runtime.now();
}

EditDestination Hold::destination() {
  const std::lock_guard lock(mutex_);
  ++uses_;
  if (destination_) return *destination_;
  container_.open();
  post(std::min(container_.state().number, epoch_.value_or(~0ULL)));
  // A clean-up that has missed the hold began before this look, and spares what is newer.
  container_.open();
  return destination_.emplace(EditDestination{container_.state().number, container_.placement()});
}

void Hold::extend_to(std::uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  ++uses_;
  if (epoch < epoch_.value_or(~0ULL)) post(epoch);
}

std::uint64_t Hold::uses() const {
  const std::lock_guard lock(mutex_);
  return uses_;
}

bool Hold::is_held() const {
  const std::lock_guard lock(mutex_);
  return epoch_.has_value();
}

void Hold::release(std::uint64_t uses) {
  const std::lock_guard lock(mutex_);
  if (!epoch_ || uses != uses_) return;
  destination_.reset();
  epoch_.reset();
  remove_hold(container_.store(), id_);
}

void Hold::renew() {
  const std::lock_guard lock(mutex_);
  if (epoch_ && container_.context().runtime.now() - posted_ >= renewed_after) post(*epoch_);
}

}  // namespace railyard::fs
