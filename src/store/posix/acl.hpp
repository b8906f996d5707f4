#pragma once

#include <cstdint>
#include <string>

namespace railyard::posix {

/// The mode that gives nobody more than the file's access ACL does, for a copy that has no ACL.
/// With an ACL, the group's bits of a mode are the mask, and not the group's rights. The file is
/// at `path`, which is also `name` in the open `folder`.
std::uint32_t mode_without_acl(std::uint32_t mode, const std::string& path, int folder,
                               const char* name);

}  // namespace railyard::posix
