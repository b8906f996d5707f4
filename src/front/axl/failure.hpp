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

/// Returns whether the step ran without an exception, which it prints.
bool attempt(const std::function<void()>& step) noexcept;

/// Runs a step that involves no other rank. If it fails on any rank it throws on all, so that none
/// is left waiting in the next exchange. The cause is printed once, where it arose.
void agree(const Group& group, const std::function<void()>& step);

}  // namespace railyard::axl
