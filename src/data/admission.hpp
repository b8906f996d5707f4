#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "data/segment.hpp"
#include "io/context.hpp"

namespace railyard {

/// Keeps the number of large segments under way near the stores' request windows. A segment that
/// started any sooner would hold a buffer while it queues for a path, and the buffers in use would
/// no longer fit the CPU's cache. Thread-safe.
class Admission {
 public:
  /// Counts as one segment under way until it is destroyed.
  using Ticket = std::shared_ptr<const void>;

  /// `destination` may be null. The stores and the context must outlive this object.
  Admission(const Sources& sources, Store* destination, const Context& context)
      : sources_(sources), destination_(destination), context_(context) {}

  /// Waits until the segment may start. Throws ErrorKind::cancelled on a stop.
  [[nodiscard]] Ticket admit(const Segment& segment);

 private:
  [[nodiscard]] std::optional<std::size_t> limit_for(const Segment& segment) const;

  const Sources& sources_;
  Store* destination_;
  const Context& context_;
  std::mutex mutex_;
  std::condition_variable_any ended_;
  std::size_t under_way_ = 0;
};

}  // namespace railyard
