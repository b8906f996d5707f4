#pragma once

#include <mutex>
#include <optional>

#include "container/gc/edits.hpp"
#include "fs/incarnation_check.hpp"

namespace railyard::fs {

/// Keeps garbage collection from deleting objects that a session needs but no tree refers to: those
/// not yet committed, and those of removed files that are still open. The pin is stored under
/// `work/holds/`, and covers one epoch and all later ones. Thread-safe.
class GcPin {
 public:
  static constexpr std::uint64_t no_epoch = ~0ULL;

  GcPin(Store& store, IncarnationCheck& incarnation, const Context& context)
      : incarnation_(incarnation), container_(store, context), id_(context.runtime.random_id()) {}

  /// Returns the epoch and placement for the next object, having pinned that epoch.
  EditDestination destination();
  /// Lowers the pin to cover the epoch of an object that is already stored.
  void extend_to(std::uint64_t epoch);

  /// Counts the calls of destination() and extend_to().
  [[nodiscard]] std::uint64_t uses() const;
  /// Reports the oldest epoch still needed; `no_epoch` removes the pin. `epoch` is ignored if
  /// uses() no longer equals `uses`. Call this often: it also renews the pin, which otherwise
  /// expires.
  void move_to(std::uint64_t epoch, std::uint64_t uses);

 private:
  void write_pin(std::uint64_t epoch);
  void catch_up();

  IncarnationCheck& incarnation_;
  mutable std::mutex mutex_;
  Container container_;
  std::string id_;
  std::optional<std::uint64_t> epoch_;
  std::optional<EditDestination> destination_;
  Instant written_at_;
  std::uint64_t uses_ = 0;
};

}  // namespace railyard::fs
