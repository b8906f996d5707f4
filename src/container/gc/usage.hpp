#pragma once

#include "container/container.hpp"

namespace railyard {

/// What a container holds, by its log. Records and indexes are not counted.
struct Usage {
  std::uint64_t version_bytes = 0;  ///< The sum of the versions' own_bytes().
  /// Of removed versions: what other trees still need, or what has not been freed yet.
  std::uint64_t held_bytes = 0;
  std::uint64_t edited_bytes = 0;
  std::uint64_t unfinished_bytes = 0;  ///< What the open transfers will take.
  /// The room that the first three take, and the room for the last, with copies and parity.
  std::uint64_t stored_bytes = 0;
  std::uint64_t reserved_bytes = 0;
};

/// If `next` is a record of this container that is about to be appended, its transfers count.
Usage usage_of(const Container& container, const Record* next = nullptr);

/// The size of what writers, alive or dead, have uploaded for edits and not committed. The log does
/// not know it, so this lists the objects of edits if there may be any such.
std::uint64_t uncommitted_edit_bytes(const Container& container);

}  // namespace railyard
