#include "fs/group_commit.hpp"

#include <algorithm>
#include <memory>
#include <utility>

namespace railyard::fs {
namespace {

// A commit that has met an outage says nothing of how long the next will take.
constexpr Duration max_counted_duration = 200ms;
// Between a close and the next create, a writer reads the log, which takes as long as a commit.
constexpr int max_gap_in_commits = 3;

}  // namespace

void GroupCommit::arrive() {
  if (++arrivals_ >= expected_) arrived_.notify_one();
}

void GroupCommit::run(const std::function<bool()>& is_done, const std::function<void()>& commit) {
  std::unique_lock lock(mutex_);
  ++committers_;
  arrive();
  ended_.wait(lock, [&] { return !has_leader_ || is_done(); });
  if (is_done()) {
    if (--committers_ == 0) ended_.notify_all();
    return;
  }

  // Threads that the last commit has served are usually back in a moment. If this one began at
  // once, each of them would wait through two commits, and each commit would carry half as much.
  has_leader_ = true;
  arrived_.wait_until(lock, last_end_ + max_gap_in_commits * last_duration_,
                      [&] { return arrivals_ >= expected_; });
  const std::size_t served = std::exchange(arrivals_, 0);
  const Instant began = Clock::now();
  is_committing_ = true;
  lock.unlock();
  const std::shared_ptr<void> at_the_end(nullptr, [&](void*) {
    const std::lock_guard own(mutex_);
    last_end_ = Clock::now();
    last_duration_ = std::min(last_end_ - began, max_counted_duration);
    expected_ = served + arrivals_;
    has_leader_ = is_committing_ = false;
    --committers_;
    ended_.notify_all();
  });
  commit();
}

void GroupCommit::await_if_busy(const std::function<bool()>& is_done) {
  std::unique_lock lock(mutex_);
  if (committers_ < 2 || !is_committing_) return;
  arrive();
  ended_.wait_for(lock, 4 * last_duration_, [&] { return committers_ == 0 || is_done(); });
}

}  // namespace railyard::fs
