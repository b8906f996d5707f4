#include "base/child.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

// posix_spawnp would search the PATH of this process, not that of the environment given.
std::string locate(const std::string& program, const Environment& environment) {
  if (program.find('/') != std::string::npos) return program;
  const std::string folders = lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin");
  for (const std::string_view folder : split(folders, ':')) {
    const auto path = std::filesystem::path(folder) / program;
    std::error_code unseen;
    if (is_regular_file(path, unseen) && ::access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

void connect(posix_spawn_file_actions_t& files, int stream, int descriptor) {
  if (descriptor >= 0) {
    posix_spawn_file_actions_adddup2(&files, descriptor, stream);
  } else {
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_RDWR, 0);
  }
}

// posix_spawn_file_actions_addclosefrom_np would need glibc 2.34. posix_spawn ignores a descriptor
// that has been closed in the meantime.
void close_other_descriptors(posix_spawn_file_actions_t& files) {
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    const auto descriptor = parse_unsigned(entry.path().filename().native()).value_or(0);
    if (descriptor > STDERR_FILENO)
      posix_spawn_file_actions_addclose(&files, static_cast<int>(descriptor));
  }
}

}  // namespace

Child::Child(std::vector<std::string> words, const Environment& environment,
             const ChildOptions& options, std::string_view name)
    : own_session_(options.own_session) {
  const std::string path = locate(words.front(), environment);
  std::vector<std::string> variables;
  for (const auto& [key, value] : environment) {
    variables.push_back(fmt::format("{}={}", key, value));
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  connect(files, STDOUT_FILENO, options.output);
  connect(files, STDIN_FILENO, options.input);
  connect(files, STDERR_FILENO, options.errors);
  close_other_descriptors(files);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  constexpr short resets = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  posix_spawnattr_setflags(&attributes, own_session_ ? resets | POSIX_SPAWN_SETSID : resets);

  const int code = ::posix_spawn(&pid_, path.c_str(), &files, &attributes,
                                 pointers_to(words).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (code != 0) {
    fail(ErrorKind::failed, "cannot start {}: {}; check the program's path", name,
         describe_errno(code));
  }
}

Child::~Child() {
  signal(SIGKILL);
  if (!ended_ && !own_session_) TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

// If the host program reaps all children or ignores SIGCHLD, the exit status is lost, and the child
// appears to have succeeded.
bool Child::has_ended() {
  ended_ = ended_ || ::waitpid(pid_, &status_, WNOHANG) != 0;
  return ended_;
}

void Child::signal(int number) {
  if (!has_ended()) ::kill(own_session_ ? -pid_ : pid_, number);
}

int Child::exit_code() const {
  return WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_);
}

std::string Child::ending() const {
  return WIFEXITED(status_) ? fmt::format("status {}", WEXITSTATUS(status_))
                            : fmt::format("signal {}", WTERMSIG(status_));
}

}  // namespace railyard
