#pragma once

#include "store/location.hpp"
#include "store/store.hpp"

namespace railyard {

/// Location drops doubled slashes at the ends of a key, as they mostly come of joining names. This
/// throws if `bucket`, the root of the location's bucket, has a key that is written with them.
void refuse_key_with_dropped_slashes(Store& bucket, const Location& location);

}  // namespace railyard
