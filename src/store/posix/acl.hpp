#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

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

}  // namespace railyard::posix
