#pragma once

#include <atomic>
#include <string>

#include "container/container.hpp"

namespace railyard::fs {

/// Detects that the container which a session opened has been destroyed, or replaced by another.
/// The end of the log cannot show this: after a destruction the next record is absent, just as if
/// nothing had happened. So the check reads a record that is known to have existed or, if that was
/// purged, the newest one. Thread-safe after remember().
class IncarnationCheck {
 public:
  IncarnationCheck(Store& store, Runtime& runtime) : store_(store), runtime_(runtime) {}

  void remember(const Record& record);

  /// Asks the store, and throws ESTALE if the container has gone.
  void check_now();
  /// Like check_now(), but trusts a successful check for a second.
  void check();

 private:
  Store& store_;
  Runtime& runtime_;
  std::atomic<std::uint64_t> number_ = 0;
  std::string container_;
  std::atomic<Instant> seen_;
  std::atomic<bool> is_gone_ = false;
};

}  // namespace railyard::fs
