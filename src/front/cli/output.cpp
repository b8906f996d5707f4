#include "output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "process.hpp"
#include "railyard/error.hpp"

namespace railyard::cli {
namespace {

constexpr std::size_t buffer_bytes = 65536;

void check(int error) {
  if (error == 0) return;
  if (error == EPIPE) throw ClosedPipe();
  if (error == EINTR) throw Error(ErrorKind::cancelled, "stopped; the output is incomplete");
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  throw Error(full ? ErrorKind::no_space : ErrorKind::failed,
              fmt::format("cannot write to standard output: {}; send it somewhere else",
                          std::generic_category().message(error)));
}

}  // namespace

Output::Output() : interactive_(::isatty(STDOUT_FILENO) == 1) {}

void Output::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > buffer_bytes) flush();
  if (interactive_ || bytes.size() >= buffer_bytes) {
    check(write_unless_stopped(STDOUT_FILENO, bytes));
  } else {
    buffer_ += bytes;
  }
}

void Output::close() {
  flush();
  // Closing a duplicate reports the same errors, and keeps descriptor 1 from being reused.
  const int duplicate = ::dup(STDOUT_FILENO);
  if (duplicate >= 0 && ::close(duplicate) != 0) check(errno);
}

void Output::flush_after_error() noexcept { write_unless_stopped(STDOUT_FILENO, buffer_); }

void Output::flush() { check(write_unless_stopped(STDOUT_FILENO, std::exchange(buffer_, {}))); }

}  // namespace railyard::cli
