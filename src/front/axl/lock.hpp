#pragma once

#include <pthread.h>

#include <csignal>
#include <mutex>

namespace railyard::axl {

/// Holds a mutex with all signals blocked. AXL's callers cancel from signal handlers, which would
/// deadlock if their own thread held the mutex. A thread started under it keeps all signals
/// blocked.
class Lock {
 public:
  explicit Lock(std::mutex& mutex) : mutex_(mutex) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
    mutex_.lock();
  }
  Lock(const Lock&) = delete;
  ~Lock() {
    mutex_.unlock();
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  std::mutex& mutex_;
  sigset_t before_{};
};

}  // namespace railyard::axl
