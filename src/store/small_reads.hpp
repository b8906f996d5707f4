#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "store/store.hpp"

namespace railyard {

/// An optional interface, for a store where asking for an object's size costs as much as reading a
/// small object.
class SmallReads {
 public:
  /// Called once with the object's size. Returns a buffer of exactly that size, or nothing to leave
  /// the object unread.
  using Placer = std::function<std::optional<std::span<char>>(std::uint64_t)>;

  virtual ~SmallReads() = default;

  /// Reads and checks an object of unknown size with one request. Returns nothing, and has not
  /// called the placer, if the store does not say the size. `likely_bytes` helps to choose a path.
  virtual std::optional<Fingerprint> read_if_placed(std::string_view key,
                                                    std::uint64_t likely_bytes,
                                                    const Placer& place) = 0;
};

}  // namespace railyard
