#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace railyard {

/// The bytes that are queued on each of a node's rails, by all the PathSelectors that share this
/// object. Stores with endpoints of their own have a selector each, but use the same rails.
/// Thread-safe.
class RailLoads {
 public:
  using QueuedBytes = std::array<std::atomic<std::uint64_t>, 2>;  ///< One for each Direction.

  /// The result is valid for as long as this object.
  QueuedBytes& of(const std::string& rail) {
    const std::lock_guard lock(mutex_);
    return rails_[rail];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, QueuedBytes> rails_;
};

}  // namespace railyard
