#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace railyard {

/// Runs tasks in order on one thread, which starts with the first. Destroying it requests a stop,
/// waits for the task under way, and drops the rest.
class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  ~Background() { stop_.request_stop(); }

  template <class Task>
  auto post(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future().share();
    add([packaged] { (*packaged)(); });
    return result;
  }

  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  void add(std::function<void()> task);

  std::stop_source stop_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::function<void()>> tasks_;
  std::jthread thread_;
};

bool is_ready(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace railyard
