#pragma once

#include <cstdint>

namespace railyard {

/// The process's umask, read without changing it. 077 if /proc does not show it.
std::uint32_t current_umask();

}  // namespace railyard
