#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "transfer/receipt.hpp"

// A checksum shows only that bookkeeping is as some process wrote it. These show that following it
// stays within every buffer.
namespace railyard {

/// An object that has cell checksums is read a whole cell at a time.
inline constexpr std::uint64_t largest_object_with_cells_bytes = 8 * mib;

/// Whether they can be read, and lie in order between these offsets of their file.
bool are_sound(const std::vector<Extent>& extents, std::uint64_t from, std::uint64_t to);

/// These throw ErrorKind::damaged, naming `source`.
std::vector<Segment> parse_batch(std::string_view bytes, std::string_view source);
Receipt parse_receipt(std::string_view bytes, std::string_view source);

/// Bookkeeping that cannot be parsed, such as another build's, is only lost work: throws StartOver.
auto read_bookkeeping(std::string_view source, const auto& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    throw StartOver(source);
  }
}

}  // namespace railyard
