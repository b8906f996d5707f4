#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

// Restricts files to one Unix group, whatever the umask of the process that makes them.
namespace railyard::posix {

/// The group that files are shared with. If unset, modes follow the umask.
using SharedWith = std::optional<gid_t>;

/// Looks up a group by name or number. Throws ErrorKind::invalid if this machine does not know the
/// name.
gid_t group_id(const std::string& name);

/// The group's name, or its number if it has no name on this machine.
std::string group_name(gid_t group);

/// Gives the folder to the group, so that what is made in it inherits the group. Where there are
/// ACLs, new files are also open to the group from the start, even if another program makes them.
void share_folder(const Descriptor& folder, gid_t group, std::string_view path);

/// Makes a folder for the group, or takes over an empty one. Throws ErrorKind::conflict for a
/// folder that is not empty, unless it is already shared with the group.
void claim_folder(const std::string& path, gid_t group);

/// Gives the group the owner's rights to a new file in a shared folder.
void share_file(const Descriptor& file, mode_t mode, std::string_view path);

}  // namespace railyard::posix
