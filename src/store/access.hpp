// Computes who may read a file's bytes, so that no copy is more open than the file. An "access" is
// the mode and the group of an Attributes; an unknown mode sets no limit.
#pragma once

#include "store/store.hpp"

namespace railyard {

/// The file's access, without the rights of those who may not search `folder`, which is above it.
Attributes access_through(Attributes file, const Attributes& folder);

/// The mode for a copy that belongs to another group, whose members were "others" to the file.
std::uint32_t mode_in_group(const Attributes& file, std::uint32_t group);

/// The access for an object that holds the bytes of two files: only what both allow.
Attributes common_access(const Attributes& left, const Attributes& right);

}  // namespace railyard
