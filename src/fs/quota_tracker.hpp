#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "io/context.hpp"
#include "railyard/file_system.hpp"
#include "store/store.hpp"

namespace railyard::fs {

/// Enforces the pool's quota, if there is one, on a session's writes. A write is refused when it is
/// made, so that whatever has been accepted can be committed. Thread-safe after set_class().
class QuotaTracker {
 public:
  /// `uncommitted` counts the connection's bytes that the log does not know of yet.
  QuotaTracker(Store& store, const Context& context, std::function<std::uint64_t()> uncommitted)
      : store_(store), context_(context), uncommitted_(std::move(uncommitted)) {}

  void set_class(std::string object_class) { object_class_ = std::move(object_class); }

  /// Counts a write against the quota. Throws EDQUOT if it does not fit.
  void charge(std::uint64_t bytes);

  /// Nothing if there is no quota.
  std::optional<QuotaSpace> space();

 private:
  [[nodiscard]] std::uint64_t stored_bytes(std::uint64_t bytes) const;
  void measure();

  Store& store_;
  const Context& context_;
  std::function<std::uint64_t()> uncommitted_;
  std::string object_class_;

  std::mutex mutex_;
  std::uint64_t quota_bytes_ = 0;
  std::uint64_t left_bytes_ = 0;
  Instant measured_;
};

}  // namespace railyard::fs
