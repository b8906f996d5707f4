#pragma once

#include <functional>

#include "railyard/file_system.hpp"

namespace railyard {

/// The errno of the error that the action throws, or 0.
inline int errno_from(const std::function<void()>& action) {
  try {
    action();
    return 0;
  } catch (const Error& error) {
    return errno_of(error);
  }
}

}  // namespace railyard
