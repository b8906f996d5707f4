#pragma once

#include <cstddef>

#include "front/intercept/back_end.hpp"

// The line that RAILYARD_IL_REPORT asks for, printed when the process exits.
namespace railyard::intercept {

void count_direct_call(Direction direction, std::size_t bytes);
void count_call_left_to_mount();

}  // namespace railyard::intercept
