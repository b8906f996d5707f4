#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace railyard {

/// Owns a file descriptor. In errors, `name` stands for the file.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }

  /// Fills the buffer unless the file ends first, and returns the count.
  [[nodiscard]] std::size_t read_at(std::uint64_t offset, std::span<char> buffer,
                                    std::string_view name) const;
  void write_at(std::uint64_t offset, std::string_view bytes, std::string_view name) const;
  void sync(std::string_view name) const;
  /// Closes and checks the result. Use it after writing: network file systems report failed writes
  /// on close.
  void close(std::string_view name);

 private:
  int fd_ = -1;
};

}  // namespace railyard
