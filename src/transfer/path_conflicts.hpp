#pragma once

#include "transfer/plan.hpp"

// MinIO takes the objects "a" and "a/b" both, and then leaves "a/b" out of its listings.
namespace railyard {

/// Throws ErrorKind::conflict if an object has the folder's name, unless the store shows that it
/// can list what is below it all the same.
void refuse_object_as_folder(Store& store, const std::string& folder);

/// Likewise for every folder that the plan writes into, unless the plan itself has both.
void refuse_clashes(const Plan& plan, Store& destination);

}  // namespace railyard
