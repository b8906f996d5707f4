#pragma once

#include <functional>
#include <span>

#include "data/segment.hpp"

// Reading an object that is stored on several targets, as replicas or as erasure-coded fragments.
namespace railyard {

/// Fills `buffer` from `offset` of the object, using other replicas or parity in place of lost
/// targets. If `is_valid` rejects the bytes, reads again, checking each fragment and avoiding the
/// corrupt ones too. If too few targets are left, throws ErrorKind::damaged, or the unavailable or
/// denied kind that a target failed with.
void read_degraded(const Extent& object, const Sources& sources, std::uint64_t offset,
                   std::span<char> buffer, const std::function<bool()>& is_valid);

/// Reads the whole fragment on the extent's Nth target. Returns an error if it cannot be read or
/// fails its checksum.
std::optional<Error> read_fragment(const Extent& object, const Sources& sources,
                                   std::uint32_t number, std::span<char> fragment);

}  // namespace railyard
