#include "store/posix/parallel_writes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <thread>

namespace railyard::posix {
namespace {

// A full disk makes memcpy into a mapping raise SIGBUS, but only fails a read into it.
// process_vm_writev would need no pipe, but it dirties pages behind the file system's back, and
// write-back can then lose them.
bool copy_in_kernel(std::string_view from, char* to) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return false;
  const Descriptor out(ends[0]);
  const Descriptor in(ends[1]);
  while (!from.empty()) {
    // NOLINTNEXTLINE(*-const-cast): the call only reads it.
    const iovec pages{const_cast<char*>(from.data()), from.size()};
    const ssize_t count = ::vmsplice(in.get(), &pages, 1, SPLICE_F_NONBLOCK);
    if (count <= 0 || ::read(out.get(), to, count) != count) return false;
    from.remove_prefix(count);
    to += count;
  }
  return true;
}

}  // namespace

unsigned ParallelWrites::usual_max_mapped() { return std::thread::hardware_concurrency() / 4; }

bool write_through_mapping(const Descriptor& file, std::uint64_t offset, std::string_view bytes) {
  const std::size_t skip = offset % static_cast<std::size_t>(::getpagesize());
  void* mapping = ::mmap(nullptr, skip + bytes.size(), PROT_WRITE, MAP_SHARED, file.get(),
                         static_cast<off_t>(offset - skip));
  if (mapping == MAP_FAILED) return false;
  const bool is_copied = copy_in_kernel(bytes, static_cast<char*>(mapping) + skip);
  ::munmap(mapping, skip + bytes.size());
  // The last page of a file takes bytes beyond its end, and drops them.
  struct stat status{};
  return is_copied && ::fstat(file.get(), &status) == 0 &&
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
