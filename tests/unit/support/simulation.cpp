#include "support/simulation.hpp"

#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "railyard/error.hpp"

namespace railyard {
namespace {

constexpr std::size_t stack_bytes = 512 * kib;
constexpr Duration wall_time_at_start = 1'800'000'000s;

class Semaphore {
 public:
  Semaphore() { ::sem_init(&semaphore_, 0, 0); }
  Semaphore(const Semaphore&) = delete;
  ~Semaphore() { ::sem_destroy(&semaphore_); }

  void post() { ::sem_post(&semaphore_); }
  void wait() {
    while (::sem_wait(&semaphore_) != 0) {
    }
  }

 private:
  sem_t semaphore_{};
};

}  // namespace

void die() {
  if (std::uncaught_exceptions() > 0) throw Error(ErrorKind::unavailable, "the worker is dead");
  throw Killed{};
}

struct Simulation::Thread {
  Simulation* simulation = nullptr;
  WorkerId id = 0;
  std::function<void()> body;
  pthread_t handle{};
  Semaphore semaphore;
  Instant wakes;
  Instant paused_until;
  Duration next_pause{};
  bool killed = false;
  bool joined = false;
  bool ended = false;
  Thread* task = nullptr;
  Thread* awaited_by = nullptr;
};

class Simulation::SimulatedTask final : public Task {
 public:
  SimulatedTask(Simulation& simulation, std::function<void(const std::stop_token&)> body)
      : simulation_(simulation), owner_(*simulation.running_) {
    const WorkerId id = simulation.spawn([this, body = std::move(body)] {
      try {
        body(stop_.get_token());
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as on a real thread.
      }
    });
    owner_.task = simulation.threads_[id].get();
  }

  ~SimulatedTask() override {
    Thread& task = *std::exchange(owner_.task, nullptr);
    stop_.request_stop();
    if (!task.ended) {
      task.awaited_by = &owner_;
      simulation_.next_to_run().semaphore.post();
      owner_.semaphore.wait();
    }
    task.joined = true;
    ::pthread_join(task.handle, nullptr);
  }

 private:
  Simulation& simulation_;
  Thread& owner_;
  std::stop_source stop_;
};

std::unique_ptr<Runtime::Task> Simulation::start(std::function<void(const std::stop_token&)> body) {
  // Outside run() nothing runs concurrently with the caller, so the task never starts.
  if (running_ == nullptr) return std::make_unique<Task>();
  return std::make_unique<SimulatedTask>(*this, std::move(body));
}

Simulation::Simulation(std::uint64_t seed) : random_(seed), caller_(std::make_unique<Thread>()) {}

Simulation::~Simulation() {
  for (const auto& thread : threads_) kill(thread->id);
  try {
    run();
  } catch (...) {  // NOLINT(bugprone-empty-catch): whoever wanted the result has called run().
  }
}

std::int64_t Simulation::wall_time_ns() const { return (wall_time_at_start + elapsed()).count(); }

void Simulation::sleep(Duration duration, const std::stop_token& stop) {
  if (running_ == nullptr) {
    throw_if_stopped(stop);
    now_ += duration;
    return;
  }
  Thread& self = *running_;
  if (self.killed) die();
  throw_if_stopped(stop);
  schedule(self, now_ + duration);
  if (self.next_pause > 0s) {
    sleepers_.erase({self.wakes, self.id});
    self.paused_until = self.wakes + std::exchange(self.next_pause, {});
    schedule(self, self.paused_until);
  }
  {
    const std::stop_callback on_stop(stop, [&] { wake(self); });
    if (Thread& next = next_to_run(); &next != &self) {
      next.semaphore.post();
      self.semaphore.wait();
    }
  }
  if (self.killed) die();
  throw_if_stopped(stop);
}

Simulation::WorkerId Simulation::spawn(std::function<void()> body, Duration delay) {
  auto thread = std::make_unique<Thread>();
  thread->simulation = this;
  thread->id = threads_.size();
  thread->body = std::move(body);

  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_bytes);
  const int code = ::pthread_create(&thread->handle, &attributes, run_thread, thread.get());
  ::pthread_attr_destroy(&attributes);
  if (code != 0) throw std::system_error(code, std::generic_category(), "cannot start a worker");

  schedule(*thread, now_ + delay);
  return threads_.emplace_back(std::move(thread))->id;
}

void Simulation::pause(WorkerId id, Duration duration) {
  Thread& thread = *threads_.at(id);
  if (duration == 0s || thread.killed) return;
  if (thread.task != nullptr) pause(thread.task->id, duration);
  if (sleepers_.erase({thread.wakes, id}) > 0) {
    thread.paused_until = thread.wakes + duration;
    schedule(thread, thread.paused_until);
  } else {
    thread.next_pause += duration;
  }
}

void Simulation::kill(WorkerId id) {
  Thread& thread = *threads_.at(id);
  if (thread.task != nullptr) kill(thread.task->id);
  thread.killed = true;
  thread.paused_until = {};
  wake(thread);
}

void Simulation::run(Duration timeout) {
  deadline_ = now_ + timeout;
  next_to_run().semaphore.post();
  caller_->semaphore.wait();
  for (const auto& thread : threads_) {
    if (!std::exchange(thread->joined, true)) ::pthread_join(thread->handle, nullptr);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void* Simulation::run_thread(void* argument) {
  Thread& self = *static_cast<Thread*>(argument);
  self.semaphore.wait();
  Simulation& simulation = *self.simulation;
  try {
    if (!self.killed) self.body();
  } catch (const Killed&) {  // NOLINT(bugprone-empty-catch): that is how a killed worker ends.
  } catch (...) {
    if (!simulation.failure_ && !self.killed) simulation.failure_ = std::current_exception();
  }
  self.ended = true;
  if (self.awaited_by != nullptr) simulation.schedule(*self.awaited_by, simulation.now_);
  simulation.next_to_run().semaphore.post();
  return nullptr;
}

void Simulation::schedule(Thread& thread, Instant time) {
  thread.wakes = time;
  sleepers_.emplace(time, thread.id);
}

void Simulation::wake(Thread& thread) {
  if (sleepers_.erase({thread.wakes, thread.id}) > 0) {
    schedule(thread, std::max(now_, thread.paused_until));
  }
}

Simulation::Thread& Simulation::next_to_run() {
  if (sleepers_.empty()) {
    running_ = nullptr;
    return *caller_;
  }
  if (sleepers_.begin()->first > deadline_) {
    if (!failure_) failure_ = std::make_exception_ptr(std::runtime_error("the workers never end"));
    for (const auto& thread : threads_) kill(thread->id);
  }
  const auto [time, id] = sleepers_.extract(sleepers_.begin()).value();
  now_ = std::max(now_, time);
  running_ = threads_[id].get();
  return *running_;
}

}  // namespace railyard
