#pragma once

#include <filesystem>
#include <string_view>

namespace railyard {

/// Whether an absolute path is a hard or symbolic link to a file of a job's dataset.
bool is_link_to_version(const std::filesystem::path& named);

/// Makes a path safe to write to: if it leads to one of the links that container/ops/links.hpp
/// makes, a copy of the version's file takes that link's place. Any number of processes may do so
/// at once, and all get the same copy. For a folder below a container, this is done to all its
/// files. Throws ErrorKind::invalid for a path into a container's own data.
void unshare_from_version(std::string_view path);

}  // namespace railyard
