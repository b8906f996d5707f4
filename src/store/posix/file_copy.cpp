#include "store/posix/file_copy.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/runtime.hpp"
#include "store/access.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/file_system_kind.hpp"

namespace railyard::posix {
namespace {

void copy_bytes(const Descriptor& input, const std::string& from, const Descriptor& output,
                const std::string& to) {
  std::vector<char> window(mib);
  std::uint64_t offset = 0;
  while (const std::size_t count = input.read_at(offset, window, from)) {
    const std::string_view bytes(window.data(), count);
    if (!is_all_zeros(bytes)) output.write_at(offset, bytes, to);
    offset += count;
  }
  if (::ftruncate(output.get(), static_cast<off_t>(offset)) != 0) fail_errno(errno, "write", to);
}

void copy_attributes(const Descriptor& input, const std::string& from, const Descriptor& output,
                     const std::string& to) {
  struct stat original{};
  struct stat copy{};
  if (::fstat(input.get(), &original) != 0) fail_errno(errno, "look at", from);
  if (::fstat(output.get(), &copy) != 0) fail_errno(errno, "look at", to);
  const Attributes access{.mode = mode_without_acl(original.st_mode & 0777, from, input.get(), ""),
                          .group = original.st_gid};
  const std::array times{original.st_atim, original.st_mtim};
  if ((::fchmod(output.get(), mode_in_group(access, copy.st_gid) | S_IWUSR) != 0 ||
       ::futimens(output.get(), times.data()) != 0) &&
      !is_refusal_of_attribute(errno)) {
    fail_errno(errno, "set the mode of", to);
  }
}

}  // namespace

void copy_file(const std::string& from, const std::string& to) {
  const Descriptor input(::open(from.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) fail_errno(errno, "read", from);
  Descriptor output(::open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!output) fail_errno(errno, "create", to);
  try {
    copy_bytes(input, from, output, to);
    copy_attributes(input, from, output, to);
    output.sync(to);
    output.close(to);
  } catch (const Error&) {
    ::unlink(to.c_str());
    throw;
  }
}

void replace_with_copy(const std::string& from, const std::string& to) {
  const std::string temporary = temporary_beside(to);
  copy_file(from, temporary);
  if (::rename(temporary.c_str(), to.c_str()) == 0) return;
  const int code = errno;
  ::unlink(temporary.c_str());
  fail_errno(code, "replace", to);
}

std::string temporary_beside(const std::string& path) {
  return fmt::format("{}.new-{}", parent_of(path), system_runtime().random_id());
}

}  // namespace railyard::posix
