#pragma once

namespace railyard {

/// OpenSSL, libcurl and others have locks of their own, and a child that is forked while one is
/// held waits for it for ever. So fork() waits, for a few seconds at most, until no thread has a
/// guard. Take one around a short call into such a library, and wait for no other thread under it.
class ForkGuard {
 public:
  /// Lifts this thread's guard, for a callback that may take long.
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
