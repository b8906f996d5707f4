#pragma once

namespace railyard::intercept {

/// Whether the descriptor is a file on a mount. The answer is cached, so it is fast but may be out
/// of date. serve() checks again.
bool is_on_mount(int descriptor);

}  // namespace railyard::intercept
