#pragma once

#include <cstdint>

#include "io/context.hpp"

namespace railyard {

/// A worker that makes no progress for this long counts as hung: a thread can hang in a file system
/// while its process still sends heartbeats. A false alarm costs only repeated work.
inline constexpr Duration stall_timeout = 30s;

/// Changes whenever the worker walks, checks or sends anything.
inline std::uint64_t progress_of(const ProgressCounters& counters) {
  return counters.files + counters.moved_bytes + counters.skipped_bytes;
}

/// Tells a worker whether it has itself made no progress for stall_timeout. One thread should poll
/// it regularly.
class StallDetector {
 public:
  explicit StallDetector(const Context& context) : context_(context) {}

  bool is_hung() {
    const std::uint64_t progress = progress_of(context_.counters);
    if (std::exchange(progress_, progress) != progress) since_ = context_.runtime.now();
    return context_.runtime.now() - since_ >= stall_timeout;
  }

 private:
  const Context& context_;
  std::uint64_t progress_ = progress_of(context_.counters);
  Instant since_ = context_.runtime.now();
};

}  // namespace railyard
