#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>

// What calls.cpp needs of the library that it is built into. Both functions see every descriptor
// of the process, also from signal handlers, and must be quick with those that are not theirs.
namespace railyard::intercept {

enum class Direction : std::uint8_t { read, write };

struct Request {
  Direction direction = Direction::read;
  int descriptor = -1;
  std::span<const iovec> pieces;
  std::optional<off_t> offset;  ///< If none, the descriptor's own, which then advances.
};

/// The call's result, with errno. Nothing if the call is to be passed on.
std::optional<ssize_t> serve(const Request& request);

/// The number is about to stand for something else.
void forget(int descriptor);

/// Higher ones are never served.
inline constexpr int descriptor_limit = 1 << 16;

}  // namespace railyard::intercept
