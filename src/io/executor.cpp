#include "io/executor.hpp"

#include <sched.h>

#include <system_error>
#include <utility>

#include "base/per_process.hpp"
#include "base/thread.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

constexpr Duration idle_timeout = 1s;

/// Narrows the CPUs of one thread, and widens them again.
class Affinity {
 public:
  /// Null if the calling thread is not a worker.
  static inline thread_local Affinity* of_worker = nullptr;

  /// The CPUs that the calling thread may use, leaving aside any narrowing.
  static cpu_set_t allowed_here() {
    if (of_worker != nullptr) return of_worker->allowed_;
    cpu_set_t allowed{};
    ::sched_getaffinity(0, sizeof allowed, &allowed);
    return allowed;
  }

  /// A new thread has the CPUs of the one that started it, which may have been narrowed.
  explicit Affinity(const cpu_set_t& allowed) : allowed_(allowed) { widen(); }

  void narrow(const std::vector<unsigned>& cpus) {
    cpu_set_t wanted{};
    for (const unsigned cpu : cpus) {
      if (CPU_ISSET(cpu, &allowed_)) CPU_SET(cpu, &wanted);
    }
    if (CPU_COUNT(&wanted) > 0) set(wanted);
  }
  void widen() { set(allowed_); }

 private:
  void set(const cpu_set_t& cpus) {
    if (CPU_EQUAL(&cpus, &current_)) return;
    // Placement is only for speed, so a refusal does not matter.
    ::sched_setaffinity(0, sizeof cpus, &cpus);
    current_ = cpus;
  }

  cpu_set_t allowed_;
  cpu_set_t current_{};
};

}  // namespace

Executor::Lease::Lease() : executor_(process_wide<Executor>()) {
  const std::lock_guard lock(executor_.mutex_);
  ++executor_.leases_;
}

Executor::Lease::~Lease() {
  // Declared first, so that the workers are joined after the mutex has been released.
  std::list<Worker> ending;
  const std::lock_guard lock(executor_.mutex_);
  if (--executor_.leases_ > 0) return;
  ending.swap(executor_.workers_);
  for (Worker& worker : ending) worker.thread.request_stop();
  executor_.idle_.clear();
  executor_.is_short_of_threads_ = false;
  executor_.buffers_.trim();
}

bool Executor::start(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (!idle_.empty()) {
    // The worker that ran last is the likeliest to have its stack in a cache.
    idle_.back()->task = std::move(task);
    idle_.back()->has_task.notify_one();
    idle_.pop_back();
    return true;
  }
  workers_.remove_if([](const Worker& worker) { return worker.has_ended; });
  Worker& worker = workers_.emplace_back();
  worker.task = std::move(task);
  try {
    worker.thread = start_thread(
        [this, &worker, allowed = Affinity::allowed_here()](const std::stop_token& stop) {
          Affinity affinity(allowed);
          Affinity::of_worker = &affinity;
          work(worker, stop);
          Affinity::of_worker = nullptr;
        });
    return true;
  } catch (const std::system_error&) {
    workers_.pop_back();
    is_short_of_threads_ = true;
    return false;
  }
}

void Executor::work(Worker& worker, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (
      worker.has_task.wait_for(lock, stop, idle_timeout, [&] { return worker.task != nullptr; })) {
    lock.unlock();
    std::exchange(worker.task, nullptr)();
    Affinity::of_worker->widen();
    lock.lock();
    if (stop.stop_requested() || is_short_of_threads_) break;
    idle_.push_back(&worker);
  }
  std::erase(idle_, &worker);
  worker.has_ended = true;
}

void Executor::stay_on(const std::vector<unsigned>& cpus) {
  if (Affinity::of_worker != nullptr && !cpus.empty()) Affinity::of_worker->narrow(cpus);
}

}  // namespace railyard
