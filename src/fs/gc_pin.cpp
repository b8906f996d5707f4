#include "fs/gc_pin.hpp"

namespace railyard::fs {
namespace {

constexpr Duration renewed_after = 60s;

}  // namespace

void GcPin::write_pin(std::uint64_t epoch) {
  write_gc_pin(container_.store(), id_, epoch);
  epoch_ = epoch;
  written_at_ = container_.context().runtime.now();
}

void GcPin::catch_up() {
  if (!container_.open()) fail_destroyed(container_.store());
  refuse_if_destroyed(container_);
}

EditDestination GcPin::destination() {
  const std::lock_guard lock(mutex_);
  ++uses_;
  destination_ ? incarnation_.check() : incarnation_.check_now();
  // The placement is taken afresh, as a pool's targets can be disabled and enabled.
  if (destination_) return {destination_->epoch, container_.placement()};
  catch_up();
  if (container_.state().number < epoch_.value_or(no_epoch)) write_pin(container_.state().number);
  // A garbage collection that missed the pin began before this second read of the log, so it spares
  // the epoch that is read here.
  catch_up();
  return destination_.emplace(EditDestination{container_.state().number, container_.placement()});
}

void GcPin::extend_to(std::uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  ++uses_;
  if (epoch >= epoch_.value_or(no_epoch)) return;
  incarnation_.check_now();
  write_pin(epoch);
}

std::uint64_t GcPin::uses() const {
  const std::lock_guard lock(mutex_);
  return uses_;
}

void GcPin::move_to(std::uint64_t epoch, std::uint64_t uses) {
  const std::lock_guard lock(mutex_);
  if (!epoch_) return;
  if (uses != uses_) epoch = *epoch_;
  if (epoch == no_epoch) {
    destination_.reset();
    epoch_.reset();
    remove_gc_pin(container_.store(), id_);
  } else if (container_.context().runtime.now() - written_at_ >= renewed_after) {
    destination_.reset();
    incarnation_.check_now();
    write_pin(std::max(epoch, *epoch_));
  }
}

}  // namespace railyard::fs
