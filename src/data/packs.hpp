#pragma once

#include <functional>
#include <vector>

#include "data/segment.hpp"
#include "io/context.hpp"

namespace railyard {

/// Whether the segment is a small file that shares an object (a pack) with others.
bool is_packed(const Segment& segment);

/// Reads packed segments with one request for each pack, and calls `take` for each whose checksum
/// matches. The caller must read the others singly, which either recovers them or reports the
/// cause.
void read_packs(const std::vector<const Segment*>& segments, const Sources& sources,
                const Context& context,
                const std::function<void(std::size_t index, std::string_view bytes)>& take);

}  // namespace railyard
