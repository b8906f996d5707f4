#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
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
    bool is_kept;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Deleter> memory_;
  std::size_t size_ = 0;
};

/// Hands out buffers within a budget, first come first served, and reuses them so that their pages
/// are faulted in once. Thread-safe. To avoid deadlock, hold no buffer while acquiring another.
class BufferPool {
 public:
  explicit BufferPool(std::uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}
  ~BufferPool() { trim(); }

  /// Waits until the buffer fits the budget, or until the only buffers in use are those marked with
  /// keep(). Throws ErrorKind::cancelled on a stop.
  Buffer acquire(std::size_t size, const std::stop_token& stop);

  /// For read-ahead. Never waits, and returns nothing unless nobody is waiting and a quarter of the
  /// budget would stay free.
  std::optional<Buffer> acquire_if_spare(std::size_t size);
  /// Marks a buffer as held until the application acts. The application may first make another
  /// call, so acquire() never waits for such a buffer.
  void keep(Buffer& buffer);
  /// Never waits, and ignores the budget. For a caller that limits its memory by itself.
  Buffer acquire_over_budget(std::size_t size);
  /// The bytes of the budget that a buffer of this size uses.
  static std::size_t capacity_for(std::size_t size);

  /// The most that one request should hold, so that several can be under way.
  [[nodiscard]] std::size_t fair_bytes() const;

  [[nodiscard]] std::uint64_t in_use_bytes() const;

  void set_budget(std::uint64_t budget_bytes);

  /// Gives idle memory back to the system.
  void trim();

 private:
  friend struct Buffer::Deleter;

  Buffer allocate(std::size_t size);
  char* reuse_or_map(std::size_t capacity);
  void release(std::span<char> memory, bool is_kept);
  void unmap_last_idle();

  mutable std::mutex mutex_;
  std::list<std::condition_variable_any> waiters_;
  std::vector<std::span<char>> idle_;
  std::uint64_t budget_bytes_;
  std::uint64_t in_use_bytes_ = 0;
  std::uint64_t kept_bytes_ = 0;  ///< The part of in_use_bytes_ marked with keep().
  std::uint64_t idle_bytes_ = 0;
};

inline std::string_view as_view(std::span<const char> bytes) {
  return {bytes.data(), bytes.size()};
}

}  // namespace railyard
