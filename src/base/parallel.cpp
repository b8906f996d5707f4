#include "base/parallel.hpp"

#include <openssl/crypto.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <exception>
#include <system_error>
#include <vector>

#include "base/fork_guard.hpp"

namespace railyard {
namespace {

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::jthread start_thread(std::function<void(std::stop_token)> body) {
  const SignalsBlocked inherited;
  return std::jthread([work = std::move(body)](const std::stop_token& stop) {
    work(stop);
    // Left to the thread's end, this would take OpenSSL's lock unguarded.
    const ForkGuard guard;
    OPENSSL_thread_stop();
  });
}

void repeat_in_parallel(std::size_t width, const std::function<bool()>& step,
                        const std::function<void()>& interrupt) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&](const std::stop_token& /*unused*/) {
    try {
      while (!failed && step()) {
      }
    } catch (...) {
      if (failed.exchange(true)) return;
      failure = std::current_exception();
      if (interrupt) interrupt();
    }
  };

  {
    std::vector<std::jthread> threads;
    try {
      while (threads.size() + 1 < width) threads.push_back(start_thread(work));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // Login nodes limit threads. Those that did start do all the work.
    }
    work({});
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_for(std::size_t count, std::size_t width,
                  const std::function<void(std::size_t)>& body) {
  std::atomic<std::size_t> next = 0;
  repeat_in_parallel(std::min(count, width), [&] {
    const std::size_t index = next++;
    if (index < count) body(index);
    return index < count;
  });
}

}  // namespace railyard
