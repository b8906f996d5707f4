#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "transfer/receipt.hpp"

// A checksum shows only that bookkeeping is as some process wrote it. These functions check that
// its offsets and sizes stay within every buffer.
namespace railyard {

/// Bounds an object that has fragment checksums, since it is read a whole fragment at a time.
inline constexpr std::uint64_t max_fragmented_object_bytes = 8 * mib;

/// Whether the extents are well formed, in order, and between these offsets of their file.
bool are_valid_extents(const std::vector<Extent>& extents, std::uint64_t from, std::uint64_t to);

/// Both parsers throw ErrorKind::damaged, naming `source`, if the bytes are malformed.
std::vector<Segment> parse_batch(std::string_view bytes, std::string_view source);
Receipt parse_receipt(std::string_view bytes, std::string_view source);

/// Runs `parse`, and turns ErrorKind::damaged into TransferStateLost: bookkeeping that cannot be
/// parsed, such as another build's, only means lost work.
auto read_bookkeeping(std::string_view source, const auto& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    throw TransferStateLost(source);
  }
}

}  // namespace railyard
