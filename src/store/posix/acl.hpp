#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "store/extended_attribute.hpp"

namespace railyard::posix {

/// The mode that gives nobody more than the file's access ACL does, for a copy that has no ACL.
/// With an ACL, the group's bits of a mode are the mask, and not the group's rights. The file is
/// at `path`, which is also `name` in the open `folder`.
std::uint32_t mode_without_acl(std::uint32_t mode, const std::string& path, int folder,
                               const char* name);

/// The value of the extended attribute for a POSIX ACL with these tags and rights, and no ids.
std::string encode_acl(std::initializer_list<std::pair<std::uint16_t, std::uint16_t>> entries);

/// Whether an NFSv4 ACL has an entry for a named user or group. Every file there has an ACL, which
/// otherwise only restates its mode.
bool nfs4_acl_names_anyone(std::string_view acl);

/// Whether a file has no capability, and no ACL beyond what a new file in its folder inherits.
/// `of_folder` gives the folder's extended attributes, and is called only if the file has an ACL.
bool has_only_inherited_rights(const std::vector<ExtendedAttribute>& of_file,
                               const std::function<std::vector<ExtendedAttribute>()>& of_folder);

}  // namespace railyard::posix
