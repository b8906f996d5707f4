#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "io/buffer_pool.hpp"

namespace railyard {

/// The memory of a process's engine. Readers that fetch ahead take shares of it, and the pool lends
/// the rest. Thread-safe.
class Budget {
 public:
  /// Memory that is held until the application asks for it, and so cannot be waited for. It may
  /// grow to three quarters of what the other shares leave: there is always some for a transfer, or
  /// for one more reader, and busy readers tend to equal shares. For one thread at a time.
  class Share {
   public:
    /// `own_bytes` takes the place of the budget, if it is less.
    Share(Budget& budget, std::uint64_t own_bytes) : budget_(budget), own_bytes_(own_bytes) {}
    Share(const Share&) = delete;
    ~Share() { hold(0); }

    [[nodiscard]] std::uint64_t held_bytes() const { return held_bytes_; }
    [[nodiscard]] std::uint64_t limit_bytes() const;
    /// Never waits. The pool gives way as its buffers come back.
    void hold(std::uint64_t bytes);

   private:
    Budget& budget_;
    std::uint64_t own_bytes_;
    std::uint64_t held_bytes_ = 0;
  };

  BufferPool& buffers() { return buffers_; }
  void set_total(std::uint64_t bytes);

 private:
  [[nodiscard]] std::uint64_t left_by(std::uint64_t held_bytes) const;

  std::mutex mutex_;
  std::atomic<std::uint64_t> total_bytes_ = 0;
  std::atomic<std::uint64_t> shared_bytes_ = 0;
  BufferPool buffers_{0};
};

}  // namespace railyard
