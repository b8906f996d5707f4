#pragma once

#include <cerrno>
#include <string_view>

#include "base/error.hpp"

namespace railyard::posix {

/// Like fail_errno(), for a call that looks a name up or creates it. There EINVAL is how FAT, SMB
/// and others refuse a character, which concerns no other file. From other calls it says nothing of
/// the name.
[[noreturn]] inline void fail_on_name(int code, std::string_view action, std::string_view path) {
  if (code != EINVAL) fail_errno(code, action, path);
  fail(ErrorKind::invalid, "cannot {} {}: {}; use a name that the file system takes", action, path,
       describe_errno(code));
}

}  // namespace railyard::posix
