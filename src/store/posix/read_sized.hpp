#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>

namespace railyard::posix {

struct SizedRead {
  std::string bytes;
  int error = 0;  ///< An errno.
};

/// Calls listxattr or getxattr, as `call(room, size)`, for the size and then for the bytes.
SizedRead read_sized(const auto& call) {
  for (;;) {
    ssize_t size = call(nullptr, 0);
    std::string bytes(std::max<ssize_t>(size, 0), '\0');
    if (size > 0) size = call(bytes.data(), bytes.size());
    // ERANGE: the value has grown between the two calls.
    if (size < 0 && errno == ERANGE && !bytes.empty()) continue;
    if (size < 0) return {.error = errno};
    bytes.resize(size);
    return {std::move(bytes)};
  }
}

}  // namespace railyard::posix
