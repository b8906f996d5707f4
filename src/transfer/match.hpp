#pragma once

#include "transfer/transfer.hpp"

namespace railyard {

/// Whether two segments of equal length have the same bytes. Reads both, unless both are holes.
bool have_same_bytes(const Segment& left, const Sources& left_sources, const Segment& right,
                     const Sources& right_sources, const Context& context);

/// Whether the destination provably has the file's content already. Sizes, times and CRCs prove
/// nothing: a file is compared with the source's hashes or bytes, and an object by the MD5 that its
/// ETag is made of. Nothing is fetched over the rails to find out.
/// Unless `only_looks`, a match at Sink::key_of_match() is linked to the file's own key.
bool destination_matches(const Transfer& transfer, std::size_t batch, const Segment& segment,
                         const Context& context, bool only_looks = false);

}  // namespace railyard
