#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "io/buffer_pool.hpp"

namespace railyard {

/// The worker threads and the buffers of a process. All that moves or checks bytes runs here, by
/// way of a TaskGroup. Thread-safe.
///
/// Tasks block, and may wait for other tasks, so a task never queues for a worker: it gets an idle
/// one or a new one. What bounds the work is its group's concurrency and the memory budget. A
/// worker that stays idle for a second ends.
class Executor {
 public:
  /// Keeps the process's executor running. When the last lease ends, all workers are joined and all
  /// idle buffers are freed. A forked child has an executor of its own.
  class Lease {
   public:
    Lease();
    Lease(const Lease&) = delete;
    ~Lease();

    Executor* operator->() const { return &executor_; }

   private:
    Executor& executor_;
  };

  BufferPool& buffers() { return buffers_; }

  /// Starts a task, which must not throw and must end before the caller's lease does. Returns false
  /// if the process may start no more threads.
  [[nodiscard]] bool start(std::function<void()> task);

  /// If the caller is a worker, keeps it on those of `cpus` that the process may use, until its
  /// group has no more tasks. Does nothing if there are none. The application's own threads are
  /// never moved.
  static void stay_on(const std::vector<unsigned>& cpus);

 private:
  struct Worker {
    std::function<void()> task;
    std::condition_variable_any has_task;
    bool has_ended = false;
    std::jthread thread;
  };

  void work(Worker& worker, const std::stop_token& stop);

  BufferPool buffers_{0};
  std::mutex mutex_;
  std::size_t leases_ = 0;
  /// Once set, workers end with their tasks, so that a heartbeat or the application can start one.
  bool is_short_of_threads_ = false;
  std::list<Worker> workers_;
  std::vector<Worker*> idle_;
};

}  // namespace railyard
