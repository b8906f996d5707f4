#include "io/buffer_pool.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/stages.hpp"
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
    pool->release({{memory, capacity}, numa_node}, charged_bytes);
  } else {
    delete[] memory;
  }
}

std::uint64_t BufferPool::Share::limit_bytes() const {
  const Lock lock(pool_.mutex_);
  return std::min(own_bytes_, pool_.left_by(pool_.shared_bytes_ - held_bytes_)) / 4 * 3;
}

void BufferPool::Share::hold(std::uint64_t bytes) {
  Lock lock(pool_.mutex_);
  pool_.shared_bytes_ += bytes - std::exchange(held_bytes_, bytes);
  pool_.wake_first_waiter();
  pool_.unmap_idle(std::move(lock));
}

Buffer BufferPool::Share::allocate(std::size_t size) const {
  return pool_.allocate(Lock(pool_.mutex_), size, false);
}

std::size_t BufferPool::capacity_for(std::size_t size) {
  return size < min_pooled_bytes ? size : divide_up(size, grain_bytes) * grain_bytes;
}

Buffer BufferPool::acquire(std::size_t size, const std::stop_token& stop) {
  if (size < min_pooled_bytes) return allocate({}, size, false);
  const StageScope stage(Stage::budget);
  Lock lock(mutex_);
  const auto turn = waiters_.emplace(waiters_.end());
  const bool granted = turn->wait(lock, stop, [&] {
    return turn == waiters_.begin() &&
           (in_use_bytes_ == 0 || in_use_bytes_ + capacity_for(size) <= left_by(shared_bytes_));
  });
  waiters_.erase(turn);
  wake_first_waiter();
  if (!granted) fail_cancelled();
  return allocate(std::move(lock), size, true);
}

Buffer BufferPool::acquire_over_budget(std::size_t size) {
  return allocate(Lock(mutex_), size, true);
}

Buffer BufferPool::allocate(Lock lock, std::size_t size, bool is_charged) {
  Buffer buffer;
  buffer.size_ = size;
  if (size < min_pooled_bytes) {
    buffer.memory_ = {new char[size], {}};
    return buffer;
  }
  const std::size_t capacity = capacity_for(size);
  Buffer::Deleter deleter{this, capacity, is_charged ? capacity : 0, 0};
  ::syscall(SYS_getcpu, nullptr, &deleter.numa_node, nullptr);  // getcpu() needs glibc 2.29.
  in_use_bytes_ += deleter.charged_bytes;

  // Of those on this thread's NUMA node, the most recently used is the likeliest to be in a cache.
  const auto fits = [&](const Mapping& idle) { return idle.memory.size() == capacity; };
  auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Mapping& idle) {
    return fits(idle) && idle.numa_node == deleter.numa_node;
  });
  if (found == idle_.rend() && is_over_budget())
    found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
  if (found != idle_.rend()) {
    deleter.numa_node = found->numa_node;
    buffer.memory_ = {found->memory.data(), deleter};
    idle_.erase(std::next(found).base());
    idle_bytes_ -= capacity;
    return buffer;
  }

  unmap_idle(std::move(lock));
  void* memory =
      ::mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    const Lock again(mutex_);
    in_use_bytes_ -= deleter.charged_bytes;
    wake_first_waiter();
    fail(ErrorKind::failed, "out of memory; set a smaller --memory");
  }
  ::madvise(memory, capacity, MADV_HUGEPAGE);
  buffer.memory_ = {static_cast<char*>(memory), deleter};
  return buffer;
}

void BufferPool::release(const Mapping& mapping, std::size_t charged_bytes) {
  const Lock lock(mutex_);
  idle_.push_back(mapping);
  idle_bytes_ += mapping.memory.size();
  in_use_bytes_ -= charged_bytes;
  wake_first_waiter();
}

bool BufferPool::is_over_budget() const {
  return in_use_bytes_ + shared_bytes_ + idle_bytes_ > budget_bytes_;
}

// The oldest go first. munmap() is slow in a process with many threads, so it runs without the
// lock.
void BufferPool::unmap_idle(Lock lock, bool only_excess) {
  auto end = idle_.begin();
  for (; end != idle_.end() && (!only_excess || is_over_budget()); ++end)
    idle_bytes_ -= end->memory.size();
  const std::vector<Mapping> unwanted(idle_.begin(), end);
  idle_.erase(idle_.begin(), end);
  lock.unlock();
  for (const Mapping& mapping : unwanted) ::munmap(mapping.memory.data(), mapping.memory.size());
}

void BufferPool::wake_first_waiter() {
  if (!waiters_.empty()) waiters_.front().notify_one();
}

std::uint64_t BufferPool::left_by(std::uint64_t shared_bytes) const {
  return budget_bytes_ - std::min(budget_bytes_, shared_bytes);
}

std::size_t BufferPool::fair_bytes() const {
  const Lock lock(mutex_);
  return std::clamp<std::size_t>(left_by(shared_bytes_) / 4 / mib * mib, 2 * mib, max_fair_bytes);
}

std::uint64_t BufferPool::in_use_bytes() const {
  const Lock lock(mutex_);
  return in_use_bytes_;
}

std::uint64_t BufferPool::budget_bytes() const {
  const Lock lock(mutex_);
  return budget_bytes_;
}

void BufferPool::set_budget(std::uint64_t budget_bytes) {
  Lock lock(mutex_);
  budget_bytes_ = budget_bytes;
  wake_first_waiter();
  unmap_idle(std::move(lock));
}

void BufferPool::trim() { unmap_idle(Lock(mutex_), false); }

}  // namespace railyard
