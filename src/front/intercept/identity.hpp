#pragma once

#include <cstdint>
#include <optional>

#include "front/intercept/protocol.hpp"

namespace railyard::intercept {

struct Identity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  bool operator==(const Identity&) const = default;
};

struct FileStat {
  Identity identity;
  bool is_regular = false;
  std::uint64_t bytes = 0;
};

/// The status as the kernel has cached it, which costs no file system request. Nothing on failure.
std::optional<FileStat> cached_stat(int descriptor);

/// A descriptor that this library keeps open. The program knows nothing of it, and may close it or
/// reuse its number, so every use checks that it still refers to the same file.
class OwnDescriptor {
 public:
  static OwnDescriptor copy_of(int descriptor);
  static OwnDescriptor open(const RemoteFile& file);

  /// The descriptor, or -1 if it no longer refers to the same file.
  [[nodiscard]] int get() const;
  [[nodiscard]] bool is(const RemoteFile& file) const;
  void close();

 private:
  int descriptor_ = 0;
  Identity identity_;
};

}  // namespace railyard::intercept
