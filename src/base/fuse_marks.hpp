#pragma once

namespace railyard {

/// statfs's type for FUSE. <linux/magic.h> has it only since 5.17, and clusters have older headers.
inline constexpr long fuse_magic = 0x65735546;

/// An extended attribute of everything in a --write-back mount. Its value is the container's
/// location.
inline constexpr const char* write_back_attribute = "system.railyard.write-back";

/// An extended attribute of everything in a mount of a container's live tree, for the mount's
/// owner. Its value is a list, with a NUL after each item: the container's location, the path in
/// the container, and each variable that locates the store as NAME=VALUE.
inline constexpr const char* place_attribute = "system.railyard.place";

}  // namespace railyard
