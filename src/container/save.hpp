#pragma once

#include <string>

#include "container/container.hpp"
#include "transfer/plan.hpp"

namespace railyard {

struct SaveRequest {
  std::string name;
  bool replace = false;
  std::string node;
  std::uint32_t rank = 0;
};

/// Commits all that is in `source` as a version of the container at the root of `store`.
VersionRecord save_version(Store& source, Store& store, const SaveRequest& request,
                           Context& context);

}  // namespace railyard
