#include "base/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/descriptor.hpp"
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

// A running program, which is killed if it is abandoned.
class Child {
 public:
  Child(std::vector<std::string> words, const Environment& environment, int output,
        std::string_view name) {
    const std::string path = locate(words.front(), environment);
    std::vector<std::string> variables;
    for (const auto& [key, value] : environment) {
      variables.push_back(fmt::format("{}={}", key, value));
    }

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    const int code = ::posix_spawn(&pid_, path.c_str(), &files, &attributes,
                                   pointers_to(words).data(), pointers_to(variables).data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (code != 0) {
      fail(ErrorKind::failed, "cannot start {}: {}; check the program's path", name,
           describe_errno(code));
    }
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    if (has_ended()) return;
    ::kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
  }

  // A host that reaps all children, or ignores SIGCHLD, takes the status: it then reads as success.
  bool has_ended() {
    ended_ = ended_ || ::waitpid(pid_, &status_, WNOHANG) != 0;
    return ended_;
  }

  void require_success(std::string_view name) const {
    if (status_ == 0) return;
    const bool exited = WIFEXITED(status_);
    fail(ErrorKind::failed, "{} ended with {} {}; run it by itself to see why", name,
         exited ? "status" : "signal", exited ? WEXITSTATUS(status_) : WTERMSIG(status_));
  }

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

// Waits briefly for output, and returns whether some came.
bool read_some(const Descriptor& pipe, std::string& output) {
  constexpr int patience_ms = 5;
  pollfd wanted{.fd = pipe.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(::poll(&wanted, 1, patience_ms)) <= 0) return false;
  std::array<char, 4 * kib> buffer{};
  const ssize_t count = ::read(pipe.get(), buffer.data(), buffer.size());
  if (count > 0) output.append(buffer.data(), count);
  return count > 0;
}

}  // namespace

std::optional<std::vector<std::string>> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t at = 0; at < command.size(); ++at) {
    const char letter = command[at];
    if (quote == 0 && (letter == ' ' || letter == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();

    const char next = at + 1 < command.size() ? command[at + 1] : '\0';
    const bool escapable = quote == 0 || (quote == '"' && (next == '"' || next == '\\'));
    if (letter == '\\' && next != '\0' && escapable) {
      words.back() += command[++at];
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) return std::nullopt;
  return words;
}

std::string run_program(std::string_view command, const Environment& environment,
                        std::string_view name, const ProgramLimits& limits) {
  auto words = split_command(command);
  if (!words || words->empty()) {
    fail(ErrorKind::invalid, "{} is empty or leaves a quote open; correct it", name);
  }

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(errno, "start", name);
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  Child child(std::move(*words), environment, writer.get(), name);

  // The program's end counts, not the pipe's: an agent that it leaves behind may hold that open.
  const Instant deadline = std::chrono::steady_clock::now() + limits.time;
  std::string output;
  for (;;) {
    const bool ended = child.has_ended();
    if (!read_some(reader, output) && ended) break;
    if (output.size() > limits.output_bytes) {
      fail(ErrorKind::failed, "{} printed more than {}; run it by itself to see why", name,
           format_size(limits.output_bytes));
    }
    if (std::chrono::steady_clock::now() > deadline) {
      fail(ErrorKind::failed, "{} did not finish in {:g} s; run it by itself to see why", name,
           to_seconds(limits.time));
    }
  }
  child.require_success(name);
  return output;
}

}  // namespace railyard
