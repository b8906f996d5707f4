#pragma once

#include <cstdint>

#include "io/context.hpp"

namespace railyard {

/// A thread can hang in a file system while its process goes on showing life. So a worker that has
/// got nothing done for this long is taken for hung. Being wrong costs only work.
inline constexpr Duration stillness_of_the_hung = 30s;

/// Changes whenever the worker walks, checks or sends anything.
inline std::uint64_t progress_of(const Tally& tally) {
  return tally.files + tally.moved_bytes + tally.skipped_bytes;
}

/// A worker's watch on itself, for one thread to ask now and then.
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
