#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <random>
#include <set>

#include "base/runtime.hpp"

namespace railyard {

/// Unwinds a worker that has been killed. It is no Error, so the library does not act on it.
struct Killed {};

/// Throws Killed. During stack unwinding it throws an Error instead, which a destructor that cleans
/// up can catch.
[[noreturn]] void die();

/// Workers on a virtual clock. Each is a thread, but only one runs at a time, until it sleeps, so a
/// seed decides the whole run. Workers must share no lock and start no threads of their own.
/// Outside run(), sleeping just moves the clock.
class Simulation final : public Runtime {
 public:
  using WorkerId = std::size_t;

  explicit Simulation(std::uint64_t seed = 1);
  ~Simulation() override;

  [[nodiscard]] Instant now() const override { return now_; }
  [[nodiscard]] std::int64_t wall_time_ns() const override;
  std::uint64_t random() override { return random_(); }
  void sleep(Duration duration, const std::stop_token& stop) override;
  /// A task is killed and paused with the worker that started it.
  std::unique_ptr<Task> start(std::function<void(const std::stop_token&)> body) override;

  [[nodiscard]] Duration elapsed() const { return now_.time_since_epoch(); }

  /// Starts a worker, and returns its number, counted from 0. Workers may themselves call spawn(),
  /// pause() and kill().
  WorkerId spawn(std::function<void()> body, Duration delay = {});
  /// Makes the worker's current or next sleep this much longer.
  void pause(WorkerId id, Duration duration);
  /// Makes the worker die() in its current or next sleep, and in every later one.
  void kill(WorkerId id);

  /// Returns when all workers have ended, and rethrows the first exception that left one, other
  /// than Killed. If they run past `timeout`, kills them and throws.
  void run(Duration timeout = std::chrono::hours(24));

 private:
  struct Thread;

  class SimulatedTask;

  static void* run_thread(void* argument);
  void schedule(Thread& thread, Instant time);
  void wake(Thread& thread);
  Thread& next_to_run();

  std::mt19937_64 random_;
  Instant now_;
  Instant deadline_;
  std::unique_ptr<Thread> caller_;
  std::deque<std::unique_ptr<Thread>> threads_;
  std::set<std::pair<Instant, WorkerId>> sleepers_;
  Thread* running_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace railyard
