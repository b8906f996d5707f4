#pragma once

#include <functional>
#include <vector>

#include "data/segment.hpp"
#include "io/context.hpp"

namespace railyard {

/// Whether it is a small file that shares an object with others.
bool is_packed(const Segment& segment);

/// Reads packed segments with one request for each pack, and hands over each whose bytes pass their
/// check. The others are for the caller to read singly, which finds a way round or the cause.
void read_packs(const std::vector<const Segment*>& segments, const Sources& sources,
                const Context& context,
                const std::function<void(std::size_t index, std::string_view bytes)>& take);

}  // namespace railyard
