#pragma once

#include "transfer/plan.hpp"

namespace railyard {

/// Whether the destination provably has the file's content already. Sizes and times prove nothing:
/// a file is compared with recorded checksums or with the source's bytes, and an object by the MD5
/// that its ETag is made of. Nothing is fetched over the rails to find out.
///
/// `segments` are all those of one file.
bool destination_matches(const std::vector<Segment>& segments, const Sources& sources,
                         Store& destination, const std::string& key, const Context& context);

}  // namespace railyard
