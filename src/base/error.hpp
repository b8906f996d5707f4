#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "railyard/error.hpp"

namespace railyard {

/// Throws with the message made printable, so callers may put any name in it.
[[noreturn]] void throw_error(ErrorKind kind, std::string_view message);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// "cannot ACTION SUBJECT: CAUSE; ADVICE", with the kind and the advice that suit the errno.
[[noreturn]] void fail_errno(int code, std::string_view action, std::string_view subject);

[[noreturn]] void fail_cancelled();

std::string describe_errno(int code);

}  // namespace railyard
