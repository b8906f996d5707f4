#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace lab {

/// A range of the arena. It keeps its whole allocation from being reused.
struct Extent {
  std::shared_ptr<const void> allocation;
  size_t offset = 0;
  size_t size = 0;
};

/// The bytes of an object, a part or a reply. Copies and slices share the arena's memory.
struct Content {
  std::vector<Extent> extents;
  size_t size = 0;

  void append(const Content& other);
  Content slice(size_t begin, size_t end) const;
};

/// The memory that holds all bodies. It is one mapped file, so that a body is received in place
/// and sent with sendfile. Safe for any thread. It must outlive its extents.
class Arena {
 public:
  /// The first `prefault_bytes` get their pages now, and not while a client is timed.
  Arena(size_t capacity_bytes, size_t prefault_bytes);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Takes the lowest free range, whose pages are the likeliest to exist. Throws if none fits.
  Extent allocate(size_t size);
  std::span<char> bytes(const Extent& extent) const { return {base_ + extent.offset, extent.size}; }
  int file() const { return file_; }

 private:
  void release(size_t offset, size_t size);

  size_t capacity_bytes_;
  int file_;
  char* base_ = nullptr;
  std::mutex mutex_;
  std::map<size_t, size_t> free_;  // Sizes by offset. No two ranges touch.
};

}  // namespace lab
