#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>

// What calls.cpp and streams.cpp ask of the descriptors. Both functions are called for every
// descriptor of the process, also from signal handlers, and must return quickly for descriptors
// that they do not handle.
namespace railyard::intercept {

enum class Direction : std::uint8_t { read, write };

struct Request {
  Direction direction = Direction::read;
  int descriptor = -1;
  std::span<const iovec> pieces;
  std::optional<off_t> offset;  ///< If empty, use and advance the descriptor's offset.
};

/// Performs the request, and returns the call's result, with errno set on failure. Returns nothing
/// if the C library is to handle the call.
std::optional<ssize_t> serve(const Request& request);

/// Called just before `descriptor` is closed, or replaced by dup2 or dup3.
void forget(int descriptor);

/// Descriptors from this number up are never served.
inline constexpr int descriptor_limit = 1 << 16;

}  // namespace railyard::intercept
