#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "container/gc/edits.hpp"

namespace railyard::fs {

/// An epoch for new objects. It stays pinned for as long as a copy of this lasts.
using EpochLease = std::shared_ptr<std::atomic<std::uint64_t>>;

/// Where new objects go.
struct EditDestination {
  EpochLease epoch;
  Placement placement;
};

/// Keeps the collector from deleting objects that a session needs but no tree refers to: those not
/// yet committed, and those of removed files that are still open. Thread-safe.
class GcPin {
 public:
  GcPin(Store& store, const Context& context)
      : known_(store, context), id_(context.runtime.random_id()) {}

  /// Takes the session's state of the log, so as not to read it a second time.
  void follow(const Container& container);

  /// The newest state that follow() was given, or that this object has read.
  [[nodiscard]] Container known() const;

  /// Leases the newest epoch. Asks the store nothing.
  EpochLease lease();

  /// Calls `write`, which stores new objects, and returns the destination that it was given. A pin
  /// that is not there yet is written meanwhile; if a collection has missed it, `write` is called
  /// again. The objects take the epoch of `shared` if there is one, which moves on after such a
  /// miss.
  EditDestination write_pinned(const std::function<void(const EditDestination&)>& write,
                               const EpochLease& shared = nullptr);

  /// Lowers the pin to cover the epoch of an object that is already stored.
  void extend_to(std::uint64_t epoch);

  /// Narrows the pin to what is still needed, or removes it. `epochs_needed` gives those of the
  /// objects whose EditDestination has gone. Call this often: it also renews the pin, which
  /// otherwise expires.
  void update(const std::function<Epochs()>& epochs_needed);

  /// Removes the pin, whatever still needs it.
  void release();

 private:
  static constexpr std::uint64_t no_epoch = ~0ULL;

  Container catch_up();
  EpochLease lease_at(const EpochLease& shared);
  bool secure(std::uint64_t epoch);
  void write_pin(Pin pin);
  void lower_to(std::uint64_t epoch);

  /// Guards the members up to `uses_`, and is never held over a request.
  mutable std::mutex state_mutex_;
  Container known_;
  std::vector<EpochLease::weak_type> leases_;
  std::uint64_t uses_ = 0;

  /// Taken first. An update that was overtaken would drop epochs that have come since it looked.
  std::mutex update_mutex_;
  std::mutex pin_mutex_;  ///< Guards the rest. Taken before `state_mutex_`.
  const std::string id_;
  std::optional<Pin> pinned_;
  /// The ledger admits each epoch from this one on for as long as the pin covers it.
  std::uint64_t safe_from_ = no_epoch;
  Instant written_at_;
};

}  // namespace railyard::fs
