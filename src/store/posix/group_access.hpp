#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

// Keeping files for one Unix group and nobody else, whatever the umask of whoever makes them.
namespace railyard::posix {

/// With none, modes follow the umask.
using SharedWith = std::optional<gid_t>;

/// By name or number. Throws ErrorKind::invalid if this machine does not know the name.
gid_t group_id(const std::string& name);

/// The number, if it has no name here.
std::string group_name(gid_t group);

/// What is made in the folder gets its group. Where there are ACLs, it is also open to that group
/// from its first moment, even if another program makes it.
void share_folder(const Descriptor& folder, gid_t group, std::string_view path);

/// Makes a folder for the group, or takes over an empty one. One that has others' files is refused,
/// unless it is the group's already.
void claim_folder(const std::string& path, gid_t group);

/// For a new file in such a folder.
void share_file(const Descriptor& file, mode_t mode, std::string_view path);

}  // namespace railyard::posix
