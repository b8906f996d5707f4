#pragma once

namespace railyard::intercept {

/// As far as is known, which makes it quick. serve() finds out for sure.
bool is_on_mount(int descriptor);

}  // namespace railyard::intercept
