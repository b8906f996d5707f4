#pragma once

#include <span>
#include <vector>

#include "data/segment.hpp"
#include "io/context.hpp"

// Reading a file that is given by its extents, which are in order and do not overlap.
namespace railyard {

/// The parts of the extents that lie between two offsets of the file.
std::vector<Extent> slice_extents(const std::vector<Extent>& extents, std::uint64_t from,
                                  std::uint64_t to);

/// Fills `buffer` from `offset` of the file. Validates the bytes and throws as SegmentPayload does.
void read_extents(const std::vector<Extent>& extents, const Sources& sources, std::uint64_t offset,
                  std::span<char> buffer);

/// Reads the extents in full. Throws ErrorKind::damaged unless all bytes are as recorded.
void check_extents(const std::vector<Extent>& extents, const Sources& sources,
                   const Context& context);

}  // namespace railyard
