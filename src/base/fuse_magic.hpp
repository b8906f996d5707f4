#pragma once

namespace railyard {

/// statfs's type for FUSE. <linux/magic.h> has it only since 5.17, and clusters have older headers.
inline constexpr long fuse_magic = 0x65735546;

}  // namespace railyard
