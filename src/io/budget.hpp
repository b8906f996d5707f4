#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "io/buffer_pool.hpp"

namespace railyard {

/// The memory budget of a process's engine. Readers that fetch ahead take shares of it, and the
/// buffer pool gets the rest. Thread-safe.
class Budget {
 public:
  /// One reader's read-ahead memory. It is freed only when the application consumes the data, so
  /// nobody may wait for it. A share may grow to three quarters of what the other shares leave:
  /// some memory always remains for a transfer or another reader, and busy readers tend to equal
  /// shares. For one thread at a time.
  class Share {
   public:
    /// `own_bytes` is this reader's own budget, which applies if it is less than the other shares
    /// leave.
    Share(Budget& budget, std::uint64_t own_bytes) : budget_(budget), own_bytes_(own_bytes) {}
    Share(const Share&) = delete;
    ~Share() { hold(0); }

    [[nodiscard]] std::uint64_t held_bytes() const { return held_bytes_; }
    [[nodiscard]] std::uint64_t limit_bytes() const;
    /// Sets the size of the share. Never waits: the buffer pool shrinks as its buffers are
    /// released.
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
