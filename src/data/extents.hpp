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

/// Validated, as SegmentPayload does it.
void read_extents(const std::vector<Extent>& extents, const Sources& sources, std::uint64_t offset,
                  std::span<char> buffer);

/// Reads them through. Throws ErrorKind::damaged unless all is as recorded.
void check_extents(const std::vector<Extent>& extents, const Sources& sources,
                   const Context& context);

}  // namespace railyard
