#include "unmount_channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::fuse {
namespace {

// An outcome of this size fits in one atomic pipe write, and in one extended attribute.
constexpr std::size_t max_outcome_bytes = PIPE_BUF;

}  // namespace

std::string outcome_of(const std::function<void()>& step) {
  try {
    step();
    return {};
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    const ErrorKind kind = error != nullptr ? error->kind() : ErrorKind::failed;
    return fmt::format("{} {}", static_cast<int>(kind), failure.what())
        .substr(0, max_outcome_bytes);
  }
}

void require_success(std::string_view outcome, std::string_view preface) {
  if (outcome.empty()) return;
  const std::size_t space = outcome.find(' ');
  fail(static_cast<ErrorKind>(parse_unsigned(outcome.substr(0, space)).value_or(1)), "{}: {}",
       preface, outcome.substr(space + 1));
}

UnmountChannel::UnmountChannel() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(errno, "make", "a pipe");
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
}

std::string UnmountChannel::address() const {
  struct stat status{};
  ::fstat(read_end_.get(), &status);
  return fmt::format("{} {} {}", ::getpid(), read_end_.get(), status.st_ino);
}

void UnmountChannel::send(std::string_view outcome) const {
  [[maybe_unused]] const auto sent = ::write(write_end_.get(), outcome.data(), outcome.size());
}

UnmountListener::UnmountListener(std::string_view address) {
  const auto words = split(address, ' ');
  if (words.size() != 3) return;
  const auto process = parse_unsigned(words[0]);
  const auto descriptor = parse_unsigned(words[1]);
  if (!process || !descriptor) return;
  const std::string path = fmt::format("/proc/{}/fd/{}", *process, *descriptor);
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISFIFO(status.st_mode) ||
      status.st_ino != parse_unsigned(words[2])) {
    return;
  }
  daemon_ = static_cast<pid_t>(*process);
  pipe_ = Descriptor(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

std::string UnmountListener::stop_daemon() const {
  if (!pipe_) return {};
  // A copy of the mount in another mount namespace would keep the daemon running.
  pollfd end{.fd = pipe_.get(), .events = POLLIN};
  if (::poll(&end, 1, 0) == 0) ::kill(daemon_, SIGTERM);

  ::fcntl(pipe_.get(), F_SETFL, 0);
  std::string outcome;
  std::array<char, max_outcome_bytes> buffer{};
  for (ssize_t count = 0; (count = ::read(pipe_.get(), buffer.data(), buffer.size())) > 0;) {
    outcome.append(buffer.data(), count);
  }
  return outcome;
}

}  // namespace railyard::fuse
