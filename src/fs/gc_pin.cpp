#include "fs/gc_pin.hpp"

#include <algorithm>
#include <utility>

namespace railyard::fs {
namespace {

constexpr Duration renewed_after = 60s;
// The pin holds up every collection, so it follows a busy session at this distance.
constexpr std::uint64_t epochs_between_moves = 64;

}  // namespace

void GcPin::follow(const Container& container) {
  const std::lock_guard lock(state_mutex_);
  if (!known_.log().is_open() || container.state().number >= known_.state().number)
    known_ = container;
}

Container GcPin::known() const {
  const std::lock_guard lock(state_mutex_);
  return known_;
}

Container GcPin::catch_up() {
  Container container = known();
  container.open();
  follow(container);
  refuse_if_destroyed(container);
  return container;
}

EditDestination GcPin::lease(const Container& container) {
  Placement placement = container.placement();
  const std::lock_guard lock(state_mutex_);
  ++uses_;
  auto epoch = std::make_shared<const std::uint64_t>(known_.state().number);
  leases_.emplace_back(epoch);
  return {std::move(epoch), std::move(placement)};
}

void GcPin::write_pin(std::uint64_t epoch) {
  const Container container = known();
  write_gc_pin(container.store(), id_, epoch);
  pinned_ = epoch;
  written_at_ = container.context().runtime.now();
}

// Pins the epoch. Returns false if a collection that may pass it has begun before that.
bool GcPin::secure(std::uint64_t epoch) {
  const std::lock_guard lock(pin_mutex_);
  if (epoch < pinned_.value_or(no_epoch)) {
    safe_from_ = no_epoch;
    write_pin(epoch);
  }
  if (safe_from_ == no_epoch) {
    // Any collection that begins after this look at the log will see the pin.
    Container container = known();
    if (!container.log().seems_current()) container = catch_up();
    safe_from_ = std::max(container.state().edits.last.number, container.state().edits.floor);
  }
  return epoch >= safe_from_;
}

EditDestination GcPin::write_pinned(const std::function<void(const EditDestination&)>& write) {
  for (;;) {
    Container container = known();
    // Objects in the place of a destroyed container would look like the remains of a lost log.
    if (container.log().is_stale()) container = catch_up();
    refuse_if_destroyed(container);
    EditDestination destination = lease(container);
    bool is_secure = false;
    run_together(container.store(),
                 {[&] { is_secure = secure(*destination.epoch); }, [&] { write(destination); }});
    if (is_secure) return destination;
  }
}

void GcPin::extend_to(std::uint64_t epoch) {
  const std::lock_guard lock(pin_mutex_);
  {
    const std::lock_guard state(state_mutex_);
    ++uses_;
  }
  if (epoch >= pinned_.value_or(no_epoch)) return;
  if (known().log().is_stale()) catch_up();
  write_pin(epoch);
}

void GcPin::release() {
  const std::lock_guard lock(pin_mutex_);
  safe_from_ = no_epoch;
  if (std::exchange(pinned_, std::nullopt)) remove_gc_pin(known().store(), id_);
}

void GcPin::update(const std::function<std::uint64_t()>& min_epoch_needed) {
  // An object passes from a lease to the session, so the leases are read first.
  std::unique_lock state(state_mutex_);
  const std::uint64_t uses = uses_;
  const std::uint64_t next_epoch = known_.state().number;
  std::uint64_t needed = no_epoch;
  std::erase_if(leases_, [&](const auto& weak) {
    const auto epoch = weak.lock();
    if (epoch) needed = std::min(needed, *epoch);
    return !epoch;
  });
  const std::size_t leases = leases_.size();
  state.unlock();
  needed = std::min(needed, min_epoch_needed());

  const std::lock_guard lock(pin_mutex_);
  if (!pinned_) return;
  state.lock();
  const std::uint64_t new_uses = uses_ - uses;
  // Any other new use is a call of extend_to(), whose epoch `needed` may lack.
  const bool has_only_new_leases = new_uses == leases_.size() - leases;
  state.unlock();
  const Container container = known();
  if (needed == no_epoch && new_uses == 0) {
    pinned_.reset();
    safe_from_ = no_epoch;
    return remove_gc_pin(container.store(), id_);
  }
  const std::uint64_t epoch =
      has_only_new_leases ? std::max(std::min(needed, next_epoch), *pinned_) : *pinned_;
  const bool is_old = container.context().runtime.now() - written_at_ >= renewed_after;
  if (is_old) catch_up();
  if (is_old || epoch - *pinned_ >= epochs_between_moves) write_pin(epoch);
}

}  // namespace railyard::fs
