#include "process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <initializer_list>
#include <mutex>
#include <thread>

#include "base/error.hpp"

namespace railyard::cli {
namespace {

// Interrupts a blocked read or write of a standard stream. A thread unblocks this signal only for
// those, so the library's system calls never see it.
constexpr int interrupt_signal = SIGURG;
constexpr timespec interrupt_interval{.tv_nsec = 100'000'000};

std::atomic<int> user_signal = 0;  // NOLINT(*-non-const-global-*): a handler sets it.

struct Stop {
  std::atomic<int> signal = 0;
  std::mutex mutex;
  Monitor current;
};

Stop& stop() {
  // Never destroyed: a signal may come while the process exits.
  static auto* const state = new Stop;
  return *state;
}

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

void set_handler(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  ::sigaction(signal, &action, nullptr);
}

[[noreturn]] void await_signals() {
  const sigset_t awaited = set_of({SIGINT, SIGTERM});
  int first = 0;
  ::sigwait(&awaited, &first);
  {
    const std::scoped_lock lock(stop().mutex);
    stop().signal = first;
    stop().current.cancel();
  }

  // timeout(1) and some launchers signal the process and then its group. Ignore the duplicate.
  const sigset_t echo = set_of({first});
  ::sigtimedwait(&echo, nullptr, &interrupt_interval);

  for (;;) {
    ::kill(::getpid(), interrupt_signal);
    const int second = ::sigtimedwait(&awaited, nullptr, &interrupt_interval);
    if (second > 0) ::_exit(exit_code_of(second));
  }
}

// If a standard descriptor were closed, a data file could get its number, and summaries or notices
// would be written into that file. Each is opened the wrong way round, so that using it still
// fails.
void occupy_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0)
      ::open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

void raise_open_file_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns 0 or an errno, and leaves in `bytes` what is still to be written.
int write_some(int descriptor, std::string_view& bytes) {
  const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
  if (written >= 0) {
    bytes.remove_prefix(written);
    return 0;
  }
  if (errno != EAGAIN) return errno;
  // Another process that shares the descriptor has made it non-blocking.
  pollfd writable{.fd = descriptor, .events = POLLOUT};
  return ::poll(&writable, 1, -1) < 0 ? errno : 0;
}

// Also sees a signal that await_signals() has yet to take.
bool is_stopping() {
  sigset_t pending;
  ::sigpending(&pending);
  return sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1 ||
         stop().signal != 0;
}

}  // namespace

void prepare_process() {
  occupy_standard_descriptors();
  raise_open_file_limit();

  // With these signals ignored, the write returns an error that can be reported.
  set_handler(SIGPIPE, SIG_IGN);
  set_handler(SIGXFSZ, SIG_IGN);
  set_handler(interrupt_signal, [](int) {});
  // A parent may have left it ignored, and children's statuses would then be lost.
  set_handler(SIGCHLD, SIG_DFL);

  const sigset_t blocked = set_of({SIGINT, SIGTERM, interrupt_signal});
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  std::thread(await_signals).detach();
}

void catch_signals_for_child() {
  struct sigaction action{};
  ::sigaction(SIGHUP, nullptr, &action);
  const bool ignores_hangup = action.sa_handler == SIG_IGN;
  action.sa_flags = SA_RESTART;
  action.sa_handler = [](int) { ::kill(::getpid(), SIGTERM); };
  if (!ignores_hangup) ::sigaction(SIGHUP, &action, nullptr);
  action.sa_handler = [](int number) { user_signal = number; };
  for (const int number : {SIGUSR1, SIGUSR2}) ::sigaction(number, &action, nullptr);
}

int take_user_signal() { return user_signal.exchange(0); }

Monitor next_monitor() {
  const std::scoped_lock lock(stop().mutex);
  stop().current = Monitor();
  if (stop().signal != 0) stop().current.cancel();
  return stop().current;
}

int stop_signal() { return stop().signal; }

std::size_t read_standard_input(std::span<char> buffer) {
  const sigset_t interrupt_set = set_of({interrupt_signal});
  for (;;) {
    ::pthread_sigmask(SIG_UNBLOCK, &interrupt_set, nullptr);
    const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    const int error = errno;
    pollfd readable{.fd = STDIN_FILENO, .events = POLLIN};
    if (count < 0 && error == EAGAIN) ::poll(&readable, 1, -1);
    ::pthread_sigmask(SIG_BLOCK, &interrupt_set, nullptr);
    // Ctrl-C also ends the program that writes to the pipe, which looks like the stream's end.
    if (count <= 0 && is_stopping())
      fail(ErrorKind::cancelled, "stopped before the end of the input; nothing was written");
    if (count >= 0) return count;
    if (error != EINTR && error != EAGAIN) {
      fail(ErrorKind::failed, "cannot read standard input: {}; nothing was written",
           describe_errno(error));
    }
  }
}

int write_unless_stopped(int descriptor, std::string_view bytes) {
  const sigset_t interrupt_set = set_of({interrupt_signal});
  ::pthread_sigmask(SIG_UNBLOCK, &interrupt_set, nullptr);
  int error = 0;
  while (error == 0 && !bytes.empty()) {
    error = write_some(descriptor, bytes);
    if (error == 0 || error == EINTR) error = !bytes.empty() && stop_signal() != 0 ? EINTR : 0;
  }
  ::pthread_sigmask(SIG_BLOCK, &interrupt_set, nullptr);
  return error;
}

}  // namespace railyard::cli
