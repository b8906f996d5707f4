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

struct Sighting {
  Identity identity;
  bool is_regular = false;
  std::uint64_t bytes = 0;
};

/// From what the kernel has cached, so it costs no request to any file system.
std::optional<Sighting> look_at(int descriptor);

/// A descriptor that this library keeps. The program knows nothing of it, and may close it or put
/// another file in its place.
class OwnDescriptor {
 public:
  static OwnDescriptor copy_of(int descriptor);
  static OwnDescriptor open(const RemoteFile& file);

  /// -1 unless it is still the same file.
  [[nodiscard]] int get() const;
  [[nodiscard]] bool is(const RemoteFile& file) const;
  void close();

 private:
  int descriptor_ = 0;
  Identity identity_;
};

}  // namespace railyard::intercept
