#include "base/background.hpp"

#include "base/parallel.hpp"

namespace railyard {

void Background::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  added_.notify_one();
  if (thread_.joinable()) return;
  thread_ = start_thread([this](const std::stop_token& stop) {
    std::unique_lock waiting(mutex_);
    while (added_.wait(waiting, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      const std::function<void()> next = std::move(tasks_.front());
      tasks_.pop_front();
      waiting.unlock();
      next();
      waiting.lock();
    }
  });
}

}  // namespace railyard
