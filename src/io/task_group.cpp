#include "io/task_group.hpp"

#include "base/error.hpp"

namespace railyard {

TaskGroup::~TaskGroup() {
  stop_.request_stop();
  std::unique_lock lock(mutex_);
  all_ended_.wait(lock, [&] { return workers_ == 0; });
}

bool TaskGroup::try_post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (stop_.stop_requested()) return true;
  if (workers_ < concurrency_ && executor_->start([this] { run_queued(); })) ++workers_;
  // Login nodes limit threads. The workers that did start then do all the work.
  if (workers_ > 0) queued_.push_back(std::move(task));
  return workers_ > 0;
}

void TaskGroup::run_queued() {
  std::unique_lock lock(mutex_);
  while (!queued_.empty() && !stop_.stop_requested()) {
    {
      const std::function<void()> task = std::move(queued_.front());
      queued_.pop_front();
      lock.unlock();
      task();
    }
    lock.lock();
  }
  if (--workers_ == 0) all_ended_.notify_all();
}

void TaskGroup::fail_no_thread() {
  fail(ErrorKind::failed, "cannot start a thread; raise the limit (ulimit -u)");
}

}  // namespace railyard
