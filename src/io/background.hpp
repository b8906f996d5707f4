#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace railyard {

/// A thread pool that starts tasks in the order posted, and adds threads as they are needed. The
/// destructor requests a stop, waits for the running tasks, and drops the queued ones.
class Background {
 public:
  explicit Background(std::size_t max_threads = 1) : max_threads_(max_threads) {}
  Background(const Background&) = delete;
  ~Background() { stop_.request_stop(); }

  template <class Task>
  auto post(Task task) {
    // Not a packaged_task: the future may outlive the task, and must not keep the task's captures
    // alive.
    using Result = decltype(task());
    const auto promise = std::make_shared<std::promise<Result>>();
    auto result = promise->get_future().share();
    add([promise, task = std::move(task)] {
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
    return result;
  }

  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  void add(std::function<void()> task);
  void work();

  std::size_t max_threads_;
  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> tasks_;
  std::size_t idle_ = 0;
  std::vector<std::jthread> threads_;
};

bool is_ready(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace railyard
