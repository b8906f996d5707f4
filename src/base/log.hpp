#pragma once

#include <cstdio>
#include <new>
#include <string_view>

#include "railyard/text.hpp"

namespace railyard {

/// Prints "railyard: LINE" on standard error, made printable, in one write.
inline void log_stderr(std::string_view line) noexcept {
  try {
    std::fputs(printable(line).insert(0, "railyard: ").append("\n").c_str(), stderr);
  } catch (const std::bad_alloc&) {
    std::fputs("railyard: out of memory\n", stderr);
  }
}

}  // namespace railyard
