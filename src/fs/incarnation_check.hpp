#pragma once

#include <atomic>
#include <string>

#include "container/container.hpp"

namespace railyard::fs {

/// Tells whether a container is still the one that a connection met. The end of its log does not:
/// after a whole destruction the next record is absent, just as if nothing had happened. So this
/// looks for a record that once was there or, after a purge, for a later one. Thread-safe, after
/// meet().
class Witness {
 public:
  Witness(Store& store, Runtime& runtime) : store_(store), runtime_(runtime) {}

  void meet(const Record& record);

  /// Throws ESTALE if it has gone.
  void require_now();
  /// Likewise, but it asks the store only once a second.
  void require();

 private:
  Store& store_;
  Runtime& runtime_;
  std::atomic<std::uint64_t> number_ = 0;
  std::string container_;
  std::atomic<Instant> seen_;
  std::atomic<bool> is_gone_ = false;
};

}  // namespace railyard::fs
