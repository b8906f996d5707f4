#include "arena.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "stream.hpp"

namespace lab {

void Content::append(const Content& other) {
  extents.insert(extents.end(), other.extents.begin(), other.extents.end());
  size += other.size;
}

Content Content::slice(size_t begin, size_t end) const {
  Content result{.size = end - begin};
  size_t position = 0;
  for (const Extent& extent : extents) {
    const size_t from = std::max(begin, position);
    const size_t to = std::min(end, position + extent.size);
    if (from < to) {
      result.extents.push_back({extent.allocation, extent.offset + from - position, to - from});
    }
    position += extent.size;
  }
  return result;
}

Arena::Arena(size_t capacity_bytes, size_t prefault_bytes)
    : capacity_bytes_(capacity_bytes), file_(memfd_create("arena", 0)), free_{{0, capacity_bytes}} {
  check_errno(file_ >= 0, "memfd_create");
  check_errno(ftruncate(file_, static_cast<off_t>(capacity_bytes)) == 0, "ftruncate");
  void* mapping = mmap(nullptr, capacity_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  check_errno(mapping != MAP_FAILED, "mmap");
  base_ = static_cast<char*>(mapping);
  std::memset(base_, 0, std::min(prefault_bytes, capacity_bytes));
}

Arena::~Arena() {
  munmap(base_, capacity_bytes_);
  close(file_);
}

Extent Arena::allocate(size_t size) {
  if (size == 0) return {};
  std::unique_lock lock(mutex_);
  const auto fit = std::ranges::find_if(free_, [&](auto& range) { return range.second >= size; });
  if (fit == free_.end()) throw std::runtime_error("out of memory; raise --capacity-mib");
  const size_t offset = fit->first;
  if (fit->second > size) free_.emplace(offset + size, fit->second - size);
  free_.erase(fit);
  lock.unlock();
  const auto on_last_use = [this, offset, size](const void*) { release(offset, size); };
  return {std::shared_ptr<const void>(base_ + offset, on_last_use), offset, size};
}

void Arena::release(size_t offset, size_t size) {
  const std::lock_guard lock(mutex_);
  if (const auto following = free_.extract(offset + size)) size += following.mapped();
  const auto freed = free_.emplace(offset, size).first;
  if (freed == free_.begin()) return;
  if (const auto preceding = std::prev(freed); preceding->first + preceding->second == offset) {
    preceding->second += size;
    free_.erase(freed);
  }
}

}  // namespace lab
