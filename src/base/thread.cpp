#include "base/thread.hpp"

#include <openssl/crypto.h>

#include <csignal>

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
    // Otherwise OpenSSL would clean up at thread exit, taking its lock without a ForkGuard.
    const ForkGuard guard;
    OPENSSL_thread_stop();
  });
}

}  // namespace railyard
