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

/// Uninitialised memory, which goes back to its pool.
class Buffer {
 public:
  Buffer() = default;

  [[nodiscard]] std::span<char> span() const { return {memory_.get(), size_}; }
  [[nodiscard]] std::string_view view() const { return {memory_.get(), size_}; }

 private:
  friend class BufferPool;
  struct Return {
    BufferPool* pool;
    std::size_t capacity;
    bool is_kept;
    void operator()(char* memory) const;
  };

  std::unique_ptr<char, Return> memory_;
  std::size_t size_ = 0;
};

/// Hands out buffers within a budget, first come first served, and reuses them so that their pages
/// are faulted in once. Thread-safe. To stay clear of deadlock, hold no buffer while asking for
/// one.
class BufferPool {
 public:
  explicit BufferPool(std::uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}
  ~BufferPool() { trim(); }

  /// Waits until the budget allows it, or until nothing is lent that will come back by itself.
  Buffer acquire(std::size_t size, const std::stop_token& stop);

  /// For what is fetched ahead of need: nothing unless it leaves a quarter of the budget free.
  std::optional<Buffer> acquire_if_spare(std::size_t size);
  /// Its return now depends on the application, which may first make another call. So nobody waits
  /// for it.
  void keep(Buffer& buffer);
  /// Never waits: for an owner that keeps to the budget by itself.
  Buffer overdraw(std::size_t size);
  /// What a buffer of this size takes.
  static std::size_t capacity_for(std::size_t size);

  /// The most that one request should hold, so that several can be under way.
  [[nodiscard]] std::size_t fair_bytes() const;

  void set_budget(std::uint64_t budget_bytes);

  /// Gives idle memory back to the system.
  void trim();

 private:
  friend struct Buffer::Return;

  Buffer lend(std::size_t size);
  char* reuse_or_map(std::size_t capacity);
  void give_back(std::span<char> memory, bool is_kept);
  void unmap_last_idle();

  mutable std::mutex mutex_;
  std::list<std::condition_variable_any> waiters_;
  std::vector<std::span<char>> idle_;
  std::uint64_t budget_bytes_;
  std::uint64_t lent_bytes_ = 0;
  std::uint64_t kept_bytes_ = 0;  ///< Of those that are lent.
  std::uint64_t idle_bytes_ = 0;
};

inline std::string_view as_view(std::span<const char> bytes) {
  return {bytes.data(), bytes.size()};
}

}  // namespace railyard
