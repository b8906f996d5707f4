#pragma once

#include <set>
#include <string>

namespace railyard {

/// The absolute mount points in a table of fstab's format, with no slash at their ends. None if the
/// table cannot be read.
std::set<std::string> mount_points(const char* table = "/proc/self/mounts");

}  // namespace railyard
