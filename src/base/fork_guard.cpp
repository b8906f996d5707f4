#include "base/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace railyard {
namespace {

constexpr std::chrono::microseconds fork_poll{200};
constexpr std::chrono::seconds max_fork_delay{5};

// Counters, since a child could not be sure of the state of any lock.
constinit std::atomic<int> guarded_threads = 0;
constinit std::atomic<int> forks_under_way = 0;
constinit thread_local unsigned own_guards = 0;

void enter_guarded() {
  for (++guarded_threads; forks_under_way > 0; ++guarded_threads) {
    --guarded_threads;
    while (forks_under_way > 0) std::this_thread::sleep_for(fork_poll);
  }
}

// A signal handler may fork on a thread that has a guard.
int own_count() { return own_guards > 0 ? 1 : 0; }

void before_fork() {
  ++forks_under_way;
  const auto deadline = std::chrono::steady_clock::now() + max_fork_delay;
  while (guarded_threads > own_count() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(fork_poll);
  }
}

void after_fork_in_child() {
  guarded_threads = own_count();
  forks_under_way = 0;
}

// Registered at load time, since the first guard may be taken while another thread forks.
[[maybe_unused]] const int fork_handlers =
    ::pthread_atfork(before_fork, [] { --forks_under_way; }, after_fork_in_child);

}  // namespace

ForkGuard::ForkGuard() {
  if (own_guards++ == 0) enter_guarded();
}

ForkGuard::~ForkGuard() {
  if (--own_guards == 0) --guarded_threads;
}

ForkGuard::Pause::Pause() : depth_(std::exchange(own_guards, 0)) {
  if (depth_ > 0) --guarded_threads;
}

ForkGuard::Pause::~Pause() {
  own_guards = depth_;
  if (depth_ > 0) enter_guarded();
}

}  // namespace railyard
