#pragma once

#include "data/segment.hpp"
#include "io/context.hpp"
#include "io/task_group.hpp"

namespace railyard {

/// A range of a file that one request fetches. Its owner charges it to a BufferPool::Share.
struct Piece {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::vector<Extent> extents;
  /// Runs without the ReadAhead's lock. What it throws becomes `failure`.
  std::function<void(Piece&)> fetch;
  /// Runs with the lock after each fetch, and returns whether to wake the callers that wait.
  std::function<bool(Piece&)> on_end = [](Piece&) { return true; };

  std::shared_ptr<char> memory;
  bool was_queued = false;
  bool is_running = false;
  std::optional<Instant> arrived;
  std::exception_ptr failure;

  /// Reads the extents into `memory`, which is first taken from `share` if it is null.
  void read(const Sources& sources, const BufferPool::Share& share);
};

/// Fetches pieces in order on up to `concurrency` tasks, or on the threads that wait for them. The
/// destructor drops the queued pieces, and waits for the running ones. Thread-safe.
class ReadAhead {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// Runs with the lock when a task is free and the queue is empty. Returns a piece, or null.
  using Refill = std::function<std::shared_ptr<Piece>()>;

  ReadAhead(std::size_t concurrency, const Context& context, Refill refill = {})
      : concurrency_(concurrency), context_(context), refill_(std::move(refill)) {}

  /// Queues a piece, unless it has been queued before or no thread can be started.
  void queue(std::shared_ptr<Piece> piece);
  /// Returns once the piece has arrived. Unless another thread is fetching it, or if that one
  /// fails, the caller fetches it, and throws its own failure.
  void fetch_now(Piece& piece);

  /// Guards the pieces, and all that the callbacks use. The calls below need it.
  Lock lock() { return Lock(mutex_); }
  /// Call this after a change that may give `refill` a piece, or end a wait.
  void wake();
  /// Waits for `is_ready`, and fetches if no thread can be started. Throws on a stop.
  void wait(Lock& lock, const std::function<bool()>& is_ready);
  /// Returns whether wait() would now go on without waiting for a task.
  bool wait_for(Lock& lock, Duration longest, const std::function<bool()>& is_ready);

 private:
  bool has_queued();
  void start_task();
  bool may_go_on(bool is_ready);
  void run_first(Lock& lock);
  void run(Lock& lock, Piece& piece);

  const std::size_t concurrency_;
  const Context& context_;
  const Refill refill_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Piece>> queue_;
  std::size_t running_ = 0;   ///< Tasks posted, and not yet ended.
  std::size_t starting_ = 0;  ///< Tasks posted, and not yet begun.
  TaskGroup tasks_{concurrency_};
};

}  // namespace railyard
