// What stands in a copy's way. A file system refuses such writes itself, but only at the rename.
// MinIO accepts both the objects "a" and "a/b", and then leaves "a/b" out of its listings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transfer/failures.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// The failure of a file or a folder whose name something of the other type has.
FileFailure blocked_path(const Store& destination, std::string_view path);

/// Whether the entry's name is so taken in a file system. False if that cannot be seen.
bool is_blocked(Store& destination, const Entry& entry);

/// Throws ErrorKind::conflict if an object has the folder's name, unless the store lists keys below
/// that folder anyway.
void refuse_object_as_folder(Store& store, const std::string& folder);

/// The folders that the plan writes into and refuse_object_as_folder() would refuse, in byte order.
/// Leaves out those whose name the plan itself has a file of.
std::vector<std::string> folders_blocked_by_objects(const Plan& plan, Store& destination);

}  // namespace railyard
