#include "data/admission.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t min_counted_bytes = 4 * mib;
// A window grows by half at a time, and only while requests are waiting for it.
constexpr std::size_t with_reserve(std::size_t window) { return window + window / 2 + 1; }

}  // namespace

std::optional<std::size_t> Admission::limit_for(const Segment& segment) const {
  if (segment.length < min_counted_bytes || segment.sources.empty()) return std::nullopt;
  const auto reads = target_of(sources_, segment.sources[0].targets.at(0)).request_window(false);
  const auto writes = destination_ != nullptr ? destination_->request_window(true) : std::nullopt;
  if (!reads && !writes) return std::nullopt;
  return with_reserve(reads.value_or(0) + writes.value_or(0));
}

Admission::Ticket Admission::admit(const Segment& segment) {
  for (;;) {
    const auto limit = limit_for(segment);
    if (!limit) return nullptr;
    std::unique_lock lock(mutex_);
    if (under_way_ < *limit) {
      ++under_way_;
      break;
    }
    const std::size_t before = under_way_;
    if (!ended_.wait(lock, context_.stop.token(), [&] { return under_way_ != before; }))
      fail_cancelled();
  }
  return {this, [this](const void*) {
            const std::lock_guard lock(mutex_);
            --under_way_;
            ended_.notify_all();
          }};
}

}  // namespace railyard
