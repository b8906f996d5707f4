#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "io/executor.hpp"

namespace railyard {

/// Runs tasks on the process's Executor, starting them in the order posted, with at most
/// `concurrency` at once. The destructor requests a stop, drops the queued tasks, and waits for the
/// running ones. Thread-safe.
class TaskGroup {
 public:
  explicit TaskGroup(std::size_t concurrency = 1) : concurrency_(concurrency) {}
  TaskGroup(const TaskGroup&) = delete;
  ~TaskGroup();

  /// Returns a future for the task's result. Throws if no thread can be started to run it.
  template <class Task>
  auto post(Task task) {
    // Not a packaged_task: the future may outlive the task, and must not keep the task's captures
    // alive.
    using Result = decltype(task());
    const auto promise = std::make_shared<std::promise<Result>>();
    auto result = promise->get_future().share();
    const bool is_posted = try_post([promise, task = std::move(task)] {
      try {
        if constexpr (std::is_void_v<Result>) {
          task();
          promise->set_value();
        } else {
          promise->set_value(task());
        }
      } catch (...) {
        promise->set_exception(std::current_exception());
      }
    });
    if (!is_posted) fail_no_thread();
    return result;
  }

  /// For a task that does not throw. Returns false if no thread can be started to run it.
  bool try_post(std::function<void()> task);

  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  [[noreturn]] static void fail_no_thread();
  void run_queued();

  Executor::Lease executor_;
  const std::size_t concurrency_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable all_ended_;
  std::deque<std::function<void()>> queued_;
  std::size_t workers_ = 0;
};

bool is_ready(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace railyard
