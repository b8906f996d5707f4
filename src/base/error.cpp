#include "base/error.hpp"

#include <cerrno>
#include <system_error>

#include "base/stale_handle.hpp"
#include "railyard/text.hpp"

namespace railyard {
namespace {

struct Diagnosis {
  ErrorKind kind;
  std::string_view advice;
};

Diagnosis diagnose(int code) {
  switch (code) {
    case ENOENT:
      return {ErrorKind::not_found, "check the path"};
    case EACCES:
    case EPERM:
    case EROFS:
      return {ErrorKind::denied, "check the permissions"};
    case ENOSPC:
    case EDQUOT:
      return {ErrorKind::no_space, "free some space and run the same command again"};
    case EFBIG:
      return {ErrorKind::no_space, "raise the file-size limit (ulimit -f) and run it again"};
    case EEXIST:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP:
      return {ErrorKind::conflict, "move what is in the way, or use another path"};
    case ENAMETOOLONG:
      return {ErrorKind::invalid, "use a shorter name"};
    case EILSEQ:
      return {ErrorKind::invalid, "use a name that the file system takes"};
    case EMFILE:
    case ENFILE:
      return {ErrorKind::failed, "raise the limit of open files (ulimit -n)"};
    default:
      return {ErrorKind::failed, "check the file system and run the same command again"};
  }
}

}  // namespace

void throw_error(ErrorKind kind, std::string_view message) {
  throw Error(kind, printable(message));
}

void fail_errno(int code, std::string_view action, std::string_view subject) {
  const auto [kind, advice] = diagnose(code);
  const std::string message =
      printable(fmt::format("cannot {} {}: {}; {}", action, subject, describe_errno(code), advice));
  if (code == ESTALE) throw StaleHandle(kind, message);
  throw Error(kind, message);
}

void fail_cancelled() { fail(ErrorKind::cancelled, "stopped; the same command resumes"); }

std::string describe_errno(int code) { return std::generic_category().message(code); }

}  // namespace railyard
