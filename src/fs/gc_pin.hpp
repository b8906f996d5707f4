#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "container/gc/edits.hpp"

namespace railyard::fs {

/// Where new objects go. The epoch stays pinned for as long as a copy of this lasts.
struct EditDestination {
  std::shared_ptr<const std::uint64_t> epoch;
  Placement placement;
};

/// Keeps the collector from deleting objects that a session needs but no tree refers to: those not
/// yet committed, and those of removed files that are still open. The pin is stored under
/// `work/holds/`, and covers one epoch and all later ones. Thread-safe.
class GcPin {
 public:
  static constexpr std::uint64_t no_epoch = ~0ULL;

  GcPin(Store& store, const Context& context)
      : known_(store, context), id_(context.runtime.random_id()) {}

  /// Takes the session's state of the log, so as not to read it a second time.
  void follow(const Container& container);

  /// The newest state that follow() was given, or that this object has read.
  [[nodiscard]] Container known() const;

  /// Calls `write`, which stores new objects, and returns the destination that it was given. A pin
  /// that is not there yet is written meanwhile; if a collection has missed it, `write` is called
  /// again.
  EditDestination write_pinned(const std::function<void(const EditDestination&)>& write);

  /// Lowers the pin to cover the epoch of an object that is already stored.
  void extend_to(std::uint64_t epoch);

  /// Raises the pin to what is still needed, or removes it. `min_epoch_needed` gives the oldest
  /// epoch of the objects whose EditDestination has gone, or `no_epoch`. Call this often: it also
  /// renews the pin, which otherwise expires.
  void update(const std::function<std::uint64_t()>& min_epoch_needed);

  /// Removes the pin, whatever still needs it.
  void release();

 private:
  Container catch_up();
  EditDestination lease(const Container& container);
  bool secure(std::uint64_t epoch);
  void write_pin(std::uint64_t epoch);

  /// Guards the members up to `uses_`, and is never held over a request.
  mutable std::mutex state_mutex_;
  Container known_;
  std::vector<std::weak_ptr<const std::uint64_t>> leases_;
  std::uint64_t uses_ = 0;

  std::mutex pin_mutex_;  ///< Guards the rest. Taken before `state_mutex_`.
  const std::string id_;
  std::optional<std::uint64_t> pinned_;
  /// No collection can raise the floor above this epoch while the pin stays at it, or below.
  std::uint64_t safe_from_ = no_epoch;
  Instant written_at_;
};

}  // namespace railyard::fs
