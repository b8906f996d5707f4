#pragma once

#include <fmt/core.h>

#include <functional>
#include <stdexcept>
#include <string_view>

#include "front/axl/group.hpp"

namespace railyard::axl {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs the step and returns whether it succeeded. Prints its error, unless agree() has done so.
bool attempt(const std::function<void()>& step) noexcept;

/// Collective. Runs a step that makes no collective call. If it fails on any rank, all ranks throw,
/// so that none is left waiting in the next exchange. Each rank that failed prints its error.
void agree(const Group& group, const std::function<void()>& step);

}  // namespace railyard::axl
