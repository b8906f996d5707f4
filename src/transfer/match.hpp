#pragma once

#include "transfer/transfer.hpp"

namespace railyard {

/// Whether the destination provably has the file's content already. Sizes and times prove nothing:
/// a file is compared with recorded checksums or with the source's bytes, and an object by the MD5
/// that its ETag is made of. Nothing is fetched over the rails to find out.
bool destination_matches(const Transfer& transfer, std::size_t batch, const Segment& segment,
                         const Context& context);

}  // namespace railyard
