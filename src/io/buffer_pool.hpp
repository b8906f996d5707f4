#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

namespace railyard {

class BufferPool;

/// Uninitialised memory, which returns to its pool on destruction.
class Buffer {
 public:
  Buffer() = default;

  [[nodiscard]] std::span<char> span() const { return {memory_.get(), size_}; }
  [[nodiscard]] std::string_view view() const { return {memory_.get(), size_}; }

 private:
  friend class BufferPool;
  struct Deleter {
    BufferPool* pool;
    std::size_t capacity;
    std::size_t charged_bytes;  ///< 0 if a Share accounts for the buffer.
    unsigned numa_node;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Deleter> memory_;
  std::size_t size_ = 0;
};

/// A memory budget, and the buffers within it. They are reused, so that their pages are faulted in
/// once. Thread-safe.
///
/// The budget has two priorities. Readers come first: each takes a Share and never waits. Transfers
/// get the rest from acquire(), first come first served. So a flush cannot starve a reader, and a
/// reader always leaves something for a flush.
class BufferPool {
 public:
  /// One reader's read-ahead memory. It is freed only when the application consumes the data, so
  /// nobody may wait for it. A share may grow to three quarters of what the other shares leave, so
  /// busy readers tend to equal shares. hold() is for one thread at a time.
  class Share {
   public:
    /// `own_bytes` is this reader's own budget, which applies if it is less than the other shares
    /// leave.
    explicit Share(BufferPool& pool, std::uint64_t own_bytes = UINT64_MAX)
        : pool_(pool), own_bytes_(own_bytes) {}
    Share(const Share&) = delete;
    ~Share() { hold(0); }

    [[nodiscard]] std::uint64_t held_bytes() const { return held_bytes_; }
    [[nodiscard]] std::uint64_t limit_bytes() const;
    /// Sets the size of the share. Transfers give way as they release their buffers.
    void hold(std::uint64_t bytes);
    /// A buffer for bytes that the share holds.
    [[nodiscard]] Buffer allocate(std::size_t size) const;

   private:
    BufferPool& pool_;
    std::uint64_t own_bytes_;
    std::uint64_t held_bytes_ = 0;
  };

  explicit BufferPool(std::uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}
  ~BufferPool() { trim(); }

  /// Waits until the buffer fits the budget, or is the only one acquired. To avoid deadlock, hold
  /// no such buffer while acquiring another. Throws ErrorKind::cancelled on a stop.
  Buffer acquire(std::size_t size, const std::stop_token& stop);
  /// Never waits. For a hedge, whose request already holds a buffer.
  Buffer acquire_over_budget(std::size_t size);

  /// The bytes of the budget that a buffer of this size uses.
  static std::size_t capacity_for(std::size_t size);
  /// The most that one request should hold, so that several can be under way.
  [[nodiscard]] std::size_t fair_bytes() const;
  [[nodiscard]] std::uint64_t in_use_bytes() const;

  [[nodiscard]] std::uint64_t budget_bytes() const;
  void set_budget(std::uint64_t budget_bytes);

  /// Gives idle memory back to the system.
  void trim();

 private:
  friend struct Buffer::Deleter;
  struct Mapping {
    std::span<char> memory;
    unsigned numa_node = 0;  ///< Of the thread that first used it, and so of its pages.
  };
  using Lock = std::unique_lock<std::mutex>;

  Buffer allocate(Lock lock, std::size_t size, bool is_charged);
  void release(const Mapping& mapping, std::size_t charged_bytes);
  void unmap_idle(Lock lock, bool only_excess = true);
  [[nodiscard]] bool is_over_budget() const;
  void wake_first_waiter();
  [[nodiscard]] std::uint64_t left_by(std::uint64_t shared_bytes) const;

  mutable std::mutex mutex_;
  std::list<std::condition_variable_any> waiters_;
  std::vector<Mapping> idle_;
  std::uint64_t budget_bytes_;
  std::uint64_t shared_bytes_ = 0;
  std::uint64_t in_use_bytes_ = 0;  ///< Acquired, and not yet released.
  std::uint64_t idle_bytes_ = 0;
};

inline std::string_view as_view(std::span<const char> bytes) {
  return {bytes.data(), bytes.size()};
}

}  // namespace railyard
