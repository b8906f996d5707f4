#pragma once

#include <pthread.h>

#include <csignal>
#include <mutex>

namespace railyard::axl {

/// Holds a mutex with signals blocked. AXL's callers cancel from signal handlers, which must not
/// find their own thread holding it. A thread started meanwhile takes no signals at all.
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
