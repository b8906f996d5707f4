#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string_view>

#include "base/descriptor.hpp"

namespace railyard::posix {

/// Lets many threads write to one file of a local file system, where write() takes the file's lock
/// and makes the other threads spin. A thread that finds the file busy copies its bytes into a
/// mapping, which needs no such lock, or else sleeps until its turn. Thread-safe.
class ParallelWrites {
 public:
  /// A write through a mapping takes about twice the CPU, so few machines can spare it for all.
  static unsigned usual_max_mapped();

  explicit ParallelWrites(unsigned max_mapped = usual_max_mapped()) : max_mapped_(max_mapped) {}

  /// The file must be open for reading too, and have its full size. `path` also picks the lock.
  void write(const Descriptor& file, std::uint64_t offset, std::string_view bytes,
             std::string_view path);

 private:
  const unsigned max_mapped_;
  std::atomic<unsigned> mapped_ = 0;
  std::array<std::mutex, 64> locks_;
};

/// Returns false if the bytes may not all have been written, for whatever reason.
bool write_through_mapping(const Descriptor& file, std::uint64_t offset, std::string_view bytes);

}  // namespace railyard::posix
