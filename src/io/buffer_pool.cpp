#include "io/buffer_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

// Smaller buffers come from the heap: with one for each thread, they cannot add up to much.
constexpr std::size_t min_pooled_bytes = 32 * kib;
constexpr std::size_t grain_bytes = 128 * kib;
constexpr std::size_t max_fair_bytes = 64 * mib;

}  // namespace

void Buffer::Deleter::operator()(char* memory) const {
  if (pool != nullptr) {
    pool->release({memory, capacity}, is_kept);
  } else {
    delete[] memory;
  }
}

std::size_t BufferPool::capacity_for(std::size_t size) {
  return size < min_pooled_bytes ? size : divide_up(size, grain_bytes) * grain_bytes;
}

Buffer BufferPool::acquire(std::size_t size, const std::stop_token& stop) {
  if (size < min_pooled_bytes) return allocate(size);
  const std::size_t capacity = capacity_for(size);
  std::unique_lock lock(mutex_);
  const auto turn = waiters_.emplace(waiters_.end());
  const bool granted = turn->wait(lock, stop, [&] {
    return turn == waiters_.begin() &&
           (in_use_bytes_ == kept_bytes_ || in_use_bytes_ + capacity <= budget_bytes_);
  });
  waiters_.erase(turn);
  if (!waiters_.empty()) waiters_.front().notify_one();
  if (!granted) fail_cancelled();
  return allocate(size);
}

std::optional<Buffer> BufferPool::acquire_if_spare(std::size_t size) {
  const std::lock_guard lock(mutex_);
  if (!waiters_.empty() || in_use_bytes_ + capacity_for(size) > budget_bytes_ / 4 * 3) return {};
  return allocate(size);
}

void BufferPool::keep(Buffer& buffer) {
  Buffer::Deleter& deleter = buffer.memory_.get_deleter();
  if (deleter.pool == nullptr) return;
  const std::lock_guard lock(mutex_);
  deleter.is_kept = true;
  kept_bytes_ += deleter.capacity;
  if (!waiters_.empty()) waiters_.front().notify_one();
}

Buffer BufferPool::acquire_over_budget(std::size_t size) {
  const std::lock_guard lock(mutex_);
  return allocate(size);
}

// The caller must hold mutex_, unless the size is below min_pooled_bytes.
Buffer BufferPool::allocate(std::size_t size) {
  Buffer buffer;
  buffer.size_ = size;
  if (size < min_pooled_bytes) {
    buffer.memory_ = {new char[size], {nullptr, size, false}};
    return buffer;
  }
  const std::size_t capacity = capacity_for(size);
  buffer.memory_ = {reuse_or_map(capacity), {this, capacity, false}};
  in_use_bytes_ += capacity;
  return buffer;
}

char* BufferPool::reuse_or_map(std::size_t capacity) {
  // The most recently used is the likeliest to be in a cache.
  const auto fitting = std::find_if(idle_.rbegin(), idle_.rend(),
                                    [&](auto memory) { return memory.size() == capacity; });
  if (fitting != idle_.rend()) {
    char* memory = fitting->data();
    idle_.erase(std::next(fitting).base());
    idle_bytes_ -= capacity;
    return memory;
  }

  while (!idle_.empty() && in_use_bytes_ + idle_bytes_ + capacity > budget_bytes_)
    unmap_last_idle();
  void* memory =
      ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail(ErrorKind::failed, "out of memory; set a smaller --memory");
  ::madvise(memory, capacity, MADV_HUGEPAGE);
  return static_cast<char*>(memory);
}

void BufferPool::release(std::span<char> memory, bool is_kept) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(memory);
  idle_bytes_ += memory.size();
  in_use_bytes_ -= memory.size();
  if (is_kept) kept_bytes_ -= memory.size();
  if (!waiters_.empty()) waiters_.front().notify_one();
}

void BufferPool::unmap_last_idle() {
  ::munmap(idle_.back().data(), idle_.back().size());
  idle_bytes_ -= idle_.back().size();
  idle_.pop_back();
}

std::size_t BufferPool::fair_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::clamp<std::size_t>(budget_bytes_ / 4 / mib * mib, 2 * mib, max_fair_bytes);
}

std::uint64_t BufferPool::in_use_bytes() const {
  const std::lock_guard lock(mutex_);
  return in_use_bytes_;
}

void BufferPool::set_budget(std::uint64_t budget_bytes) {
  const std::lock_guard lock(mutex_);
  budget_bytes_ = budget_bytes;
  while (!idle_.empty() && in_use_bytes_ + idle_bytes_ > budget_bytes_) unmap_last_idle();
  if (!waiters_.empty()) waiters_.front().notify_one();
}

void BufferPool::trim() {
  const std::lock_guard lock(mutex_);
  while (!idle_.empty()) unmap_last_idle();
}

}  // namespace railyard
