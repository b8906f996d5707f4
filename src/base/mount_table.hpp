#pragma once

#include <set>
#include <string>

namespace railyard {

/// The absolute mount points in a table of fstab's format, with no slash at their ends. None if the
/// table cannot be read.
std::set<std::string> mount_points(const char* table = "/proc/self/mounts");

/// Those at or above a path, but for the root.
std::set<std::string> mount_points_above(const std::string& path,
                                         const char* table = "/proc/self/mounts");

/// The deepest mount point at or above a path that is absolute and has no links.
std::string mount_point_of(const std::string& path);

}  // namespace railyard
