#include "base/descriptor.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"

namespace railyard {

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

std::size_t Descriptor::read_at(std::uint64_t offset, std::span<char> buffer,
                                std::string_view name) const {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = ::pread(fd_, buffer.data() + filled, buffer.size() - filled,
                                  static_cast<off_t>(offset + filled));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_errno(errno, "read", name);
    if (count > 0) filled += count;
  }
  return filled;
}

void Descriptor::write_at(std::uint64_t offset, std::string_view bytes,
                          std::string_view name) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_errno(count < 0 ? errno : ENOSPC, "write", name);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void Descriptor::sync(std::string_view name) const {
  if (::fsync(fd_) != 0) fail_errno(errno, "sync", name);
}

void Descriptor::close(std::string_view name) {
  if (::close(release()) != 0) fail_errno(errno, "close", name);
}

}  // namespace railyard
