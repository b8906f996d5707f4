#include "io/background.hpp"

#include "base/thread.hpp"

namespace railyard {

void Background::add(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stop_.stop_requested()) return;
  tasks_.push_back(std::move(task));
  added_.notify_one();
  if (tasks_.size() <= idle_ || threads_.size() == max_threads_) return;
  threads_.push_back(start_thread([this](const std::stop_token&) { work(); }));
  ++idle_;
}

void Background::work() {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop_.get_token(), [&] { return !tasks_.empty(); }) &&
         !stop_.stop_requested()) {
    --idle_;
    {
      const std::function<void()> next = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      next();
    }
    lock.lock();
    ++idle_;
  }
}

}  // namespace railyard
