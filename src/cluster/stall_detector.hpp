#pragma once

#include <cstdint>

#include "io/context.hpp"

namespace railyard {

/// A worker that makes no progress for this long counts as hung: a thread can hang in a file system
/// while its process still sends heartbeats. A false alarm costs only repeated work.
inline constexpr Duration stillness_of_the_hung = 30s;

/// Changes whenever the worker walks, checks or sends anything.
inline std::uint64_t progress_of(const Tally& tally) {
  return tally.files + tally.moved_bytes + tally.skipped_bytes;
}

/// Tells a worker whether it has itself made no progress for stall_timeout. One thread should poll
/// it regularly.
class Stillness {
 public:
  explicit Stillness(const Context& context) : context_(context) {}

  bool is_hung() {
    const std::uint64_t progress = progress_of(context_.tally);
    if (std::exchange(progress_, progress) != progress) since_ = context_.runtime.now();
    return context_.runtime.now() - since_ >= stillness_of_the_hung;
  }

 private:
  const Context& context_;
  std::uint64_t progress_ = progress_of(context_.tally);
  Instant since_ = context_.runtime.now();
};

}  // namespace railyard
