#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "railyard/monitor.hpp"

namespace railyard {

/// Keeps the shares in the order of their names.
void add_share(std::vector<Share>& shares, std::string_view name, std::uint64_t count);

/// The files and bytes that one API call has planned, moved and skipped. Thread-safe.
class ProgressCounters {
 public:
  std::atomic<bool> planned = false;
  std::atomic<std::uint64_t> files = 0;
  std::atomic<std::uint64_t> bytes = 0;
  std::atomic<std::uint64_t> moved_bytes = 0;
  std::atomic<std::uint64_t> skipped_bytes = 0;
  /// Rises while a long listing gets on, although it has yet to add a file to the plan.
  std::atomic<std::uint64_t> listing_steps = 0;

  void add_traffic(std::string_view rail, std::string_view endpoint, std::uint64_t count);
  [[nodiscard]] Progress progress() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Share> rails_;
  std::vector<Share> endpoints_;
};

}  // namespace railyard
