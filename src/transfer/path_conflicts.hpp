#pragma once

#include "transfer/plan.hpp"

// MinIO accepts both the objects "a" and "a/b", and then leaves "a/b" out of its listings.
namespace railyard {

/// Throws ErrorKind::conflict if an object has the folder's name, unless the store lists keys below
/// that folder anyway.
void refuse_object_as_folder(Store& store, const std::string& folder);

/// Calls refuse_object_as_folder() for every folder that the plan writes into, except where the
/// plan itself has a file of the folder's name.
void refuse_path_conflicts(const Plan& plan, Store& destination);

}  // namespace railyard
