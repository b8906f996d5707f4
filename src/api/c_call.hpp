// What the C interfaces share: their error convention, and the checks of their arguments.
#pragma once

#include <cerrno>
#include <vector>

#include "base/error.hpp"
#include "railyard/settings.hpp"

namespace railyard {

/// Call in a catch block. Records the message for railyard_last_error(), and returns the errno.
int code_of_failure() noexcept;

template <class Step>
int c_call(const Step& step) {
  const int callers_errno = errno;
  int code = 0;
  try {
    step();
  } catch (const std::exception&) {
    code = code_of_failure();
  }
  errno = callers_errno;
  return code;
}

[[noreturn]] void refuse_call(int code, ErrorKind kind, const std::string& message);

template <class Value>
Value* non_null(Value* pointer, std::string_view what) {
  if (pointer != nullptr) return pointer;
  refuse_call(EINVAL, ErrorKind::invalid, fmt::format("the argument '{}' is NULL", what));
}

inline std::string_view c_bytes(const void* data, std::size_t bytes) {
  return {static_cast<const char*>(bytes == 0 ? "" : non_null(data, "data")), bytes};
}

/// These take strings of the form NAME=VALUE, up to a null pointer. `pairs` itself may be null.
std::vector<std::pair<std::string, std::string>> pairs_from(const char* const* pairs,
                                                            std::string_view what);
Settings settings_from(const char* const* pairs);

}  // namespace railyard
