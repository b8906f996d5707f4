#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

#include "base/units.hpp"

namespace railyard::fs {

/// Lets the threads of one connection share commits. It decides only who waits, and for how long.
/// Thread-safe.
class GroupCommit {
 public:
  /// Returns once `is_done` holds, or `commit` has returned on this thread. One thread at a time
  /// calls `commit`, which must do the work of all that have come before it begins.
  void run(const std::function<bool()>& is_done, const std::function<void()>& commit);

  /// If a commit of several threads is under way, waits for one that makes `is_done` hold.
  /// Otherwise, or if that takes unusually long, returns without it.
  void await_if_busy(const std::function<bool()>& is_done);

 private:
  using Clock = std::chrono::steady_clock;

  void arrive();

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable ended_;
  std::size_t committers_ = 0;
  bool has_leader_ = false;
  bool is_committing_ = false;
  std::size_t arrivals_ = 0;  ///< Threads that have come since the last commit began.
  std::size_t expected_ = 0;
  Instant last_end_;
  Duration last_duration_{};
};

}  // namespace railyard::fs
