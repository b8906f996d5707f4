#include "store/posix/parallel_writes.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <thread>

namespace railyard::posix {

unsigned ParallelWrites::usual_max_mapped() { return std::thread::hardware_concurrency() / 4; }

bool write_through_mapping(const Descriptor& file, std::uint64_t offset, std::string_view bytes) {
  const std::size_t skip = offset % static_cast<std::size_t>(::getpagesize());
  void* mapping = ::mmap(nullptr, skip + bytes.size(), PROT_WRITE, MAP_SHARED, file.get(),
                         static_cast<off_t>(offset - skip));
  if (mapping == MAP_FAILED) return false;
  // The kernel copies, so that a full disk is an error. With memcpy it would be SIGBUS.
  // NOLINTNEXTLINE(*-const-cast): the call only reads it.
  const iovec from{const_cast<char*>(bytes.data()), bytes.size()};
  const iovec to{static_cast<char*>(mapping) + skip, bytes.size()};
  const ssize_t copied = ::process_vm_writev(::getpid(), &from, 1, &to, 1, 0);
  ::munmap(mapping, skip + bytes.size());
  // The last page of a file takes bytes beyond its end, and drops them.
  struct stat status{};
  return copied == std::ssize(bytes) && ::fstat(file.get(), &status) == 0 &&
         static_cast<std::uint64_t>(status.st_size) >= offset + bytes.size();
}

void ParallelWrites::write(const Descriptor& file, std::uint64_t offset, std::string_view bytes,
                           std::string_view path) {
  std::unique_lock lock(locks_[std::hash<std::string_view>()(path) % locks_.size()],
                        std::try_to_lock);
  if (!lock) {
    const bool is_written = ++mapped_ <= max_mapped_ && write_through_mapping(file, offset, bytes);
    --mapped_;
    if (is_written) return;
    lock.lock();
  }
  file.write_at(offset, bytes, path);
}

}  // namespace railyard::posix
