#pragma once

#include <string_view>

#include "io/context.hpp"
#include "store/s3/signature.hpp"
#include "store/source.hpp"

namespace railyard::s3 {

/// The headers of a reply that a copy of the object at `url` should get. What no request could
/// carry is left out, with a notice.
ObjectMetadata metadata_in(const Fields& headers, std::string_view url, const Notify& notify);

/// Adds one of Railyard's own x-amz-meta- headers, unless copied metadata leaves no room for it.
void add_own_metadata(Fields& headers, std::string_view name, std::string_view value);

}  // namespace railyard::s3
