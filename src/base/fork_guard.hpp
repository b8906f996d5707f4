#pragma once

namespace railyard {

/// Delays fork() while a thread is inside a library that has locks of its own, such as OpenSSL or
/// libcurl. A child that is forked while such a lock is held would wait for it for ever. So fork()
/// waits, for a few seconds at most, until no thread has a guard. Take a guard around a short call
/// into such a library, and wait for no other thread while holding it.
class ForkGuard {
 public:
  /// Suspends this thread's guards, for a callback that may take long.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    ~Pause();

   private:
    unsigned depth_;
  };

  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace railyard
