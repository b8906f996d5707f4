// Reads and sets what --archive keeps. The functions that set need `file.archive`, and at no moment
// leave the file more open than it was or than its source is.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "store/archive_spec.hpp"
#include "store/posix/folder_tree.hpp"
#include "store/store.hpp"

namespace railyard::posix {

/// Implements FileSystemCalls::extended_attributes().
std::vector<ExtendedAttribute> read_extended_attributes(const FolderTree& tree,
                                                        std::string_view key);

/// Sets the owner, the group and all extended attributes but ACLs, and removes those that the
/// source lacks. Call it after the last write and before the mode is set, since a write and a new
/// owner both clear set-id bits and capabilities.
void set_owner_and_attributes(const Descriptor& output, const FileSpec& file,
                              std::string_view path);

/// Call it after the mode is set, which is the one that is safe without the ACL.
void set_acls(const Descriptor& output, const FileSpec& file, std::string_view path);

/// For a folder that is about to be filled, and may be in use. Takes away the rights that its
/// source does not give, and lets its owner write. What is refused shows when the final mode is
/// set.
void limit_to_source(const Descriptor& output, const FileSpec& folder, std::string_view path);

/// For the symbolic link `name` in `folder`.
void set_owner_of_link(const Descriptor& folder, const std::string& name, const FileSpec& link,
                       std::string_view path);

/// Implements FileSystemCalls::replace_with_hard_link(). `temporary` is a free name beside `to`.
bool replace_with_hard_link(FolderTree& tree, std::string_view from, const FileSpec& to,
                            const std::string& temporary);

}  // namespace railyard::posix
