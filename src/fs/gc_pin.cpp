#include "fs/gc_pin.hpp"

#include <algorithm>
#include <utility>

namespace railyard::fs {
namespace {

constexpr Duration renewed_after = 60s;
// The pin holds up the collection of all later epochs, so it follows a busy session at this
// distance.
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

EpochLease GcPin::lease() { return lease_at(nullptr); }

EpochLease GcPin::lease_at(const EpochLease& shared) {
  const std::lock_guard lock(state_mutex_);
  ++uses_;
  auto epoch =
      std::make_shared<EpochLease::element_type>(shared ? shared->load() : known_.state().number);
  leases_.emplace_back(epoch);
  return epoch;
}

void GcPin::write_pin(Pin pin) {
  const Container container = known();
  write_gc_pin(container.store(), id_, pin);
  pinned_ = std::move(pin);
  written_at_ = container.context().runtime.now();
}

void GcPin::lower_to(std::uint64_t epoch) {
  Pin pin = pinned_.value_or(Pin{});
  pin.from = std::min(pin.from, epoch);
  write_pin(std::move(pin));
}

// Pins the epoch. Returns false if a collection that may pass it has begun before that.
bool GcPin::secure(std::uint64_t epoch) {
  const std::lock_guard lock(pin_mutex_);
  if (!pinned_ || !pinned_->covers(epoch)) {
    safe_from_ = no_epoch;
    lower_to(epoch);
  }
  if (safe_from_ == no_epoch) {
    // Any collection that begins after this look at the log will see the pin.
    Container container = known();
    if (!container.log().seems_current()) container = catch_up();
    safe_from_ = std::max(container.state().edits.last.number, container.state().edits.floor);
  }
  return epoch >= safe_from_;
}

EditDestination GcPin::write_pinned(const std::function<void(const EditDestination&)>& write,
                                    const EpochLease& shared) {
  for (;;) {
    Container container = known();
    // Objects in the place of a destroyed container would look like the remains of a lost log.
    if (container.log().is_stale()) container = catch_up();
    refuse_if_destroyed(container);
    EditDestination destination{lease_at(shared), container.placement()};
    bool is_secure = false;
    run_together(container.store(),
                 {[&] { is_secure = secure(*destination.epoch); }, [&] { write(destination); }});
    if (is_secure) return destination;
    if (shared) *shared = known().state().number;
  }
}

void GcPin::extend_to(std::uint64_t epoch) {
  const std::lock_guard lock(pin_mutex_);
  {
    const std::lock_guard state(state_mutex_);
    ++uses_;
  }
  if (pinned_ && epoch >= pinned_->from) return;
  if (known().log().is_stale()) catch_up();
  // A collection may have passed the epochs that the pin now covers anew.
  safe_from_ = no_epoch;
  lower_to(epoch);
}

void GcPin::release() {
  const std::lock_guard lock(pin_mutex_);
  safe_from_ = no_epoch;
  if (std::exchange(pinned_, std::nullopt)) remove_gc_pin(known().store(), id_);
}

void GcPin::update(const std::function<Epochs()>& epochs_needed) {
  const std::lock_guard updating(update_mutex_);
  // An object passes from a lease to the session, so the leases are read first.
  std::unique_lock state(state_mutex_);
  const std::uint64_t uses = uses_;
  const std::uint64_t next_epoch = known_.state().number;
  Epochs needed;
  std::erase_if(leases_, [&](const auto& weak) {
    const auto epoch = weak.lock();
    if (epoch) needed.insert(*epoch);
    return !epoch;
  });
  const std::size_t leases = leases_.size();
  state.unlock();
  needed.merge(epochs_needed());

  const std::lock_guard lock(pin_mutex_);
  if (!pinned_) return;
  state.lock();
  const std::uint64_t new_uses = uses_ - uses;
  // Any other new use is a call of extend_to(), whose epoch `needed` may lack.
  const bool has_only_new_leases = new_uses == leases_.size() - leases;
  state.unlock();
  const Container container = known();
  if (needed.empty() && new_uses == 0) {
    pinned_.reset();
    safe_from_ = no_epoch;
    return remove_gc_pin(container.store(), id_);
  }
  Pin pin = *pinned_;
  if (has_only_new_leases) {
    pin.from = std::max(pin.from, next_epoch);
    // An epoch that the pin does not cover yet is left to secure(), which checks it.
    std::erase_if(
        needed, [&](std::uint64_t epoch) { return epoch >= pin.from || !pinned_->covers(epoch); });
    pin.older = std::move(needed);
  }
  const bool is_old = container.context().runtime.now() - written_at_ >= renewed_after;
  if (is_old) catch_up();
  if (is_old || pin.from - pinned_->from >= epochs_between_moves ||
      !std::ranges::includes(pin.older, pinned_->older))
    write_pin(std::move(pin));
}

}  // namespace railyard::fs
