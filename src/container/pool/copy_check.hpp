#pragma once

#include <string>
#include <vector>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// Whether `copy` has every file below the named folders of `original`, byte for byte.
bool holds_all_of(Store& copy, Store& original, const std::vector<std::string>& names,
                  const Context& context);

}  // namespace railyard
