// The program behind `railyard mount` and `railyard unmount`. It is separate so that `railyard`
// needs no libfuse. `railyard` validates the arguments, and passes the settings in the environment:
//
//   railyard-fuse mount DIR CONTAINER [FLAG=VALUE]...
//   railyard-fuse unmount DIR
//
// It prints what it did on standard output, and uses the error format and exit codes of `railyard`.

#include <fcntl.h>
#include <malloc.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <span>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "fs/internal.hpp"
#include "session.hpp"
#include "unmount_channel.hpp"

namespace railyard::fuse {
namespace {

constexpr std::string_view write_back_prefix = "write-back:";

struct MountArgs {
  explicit MountArgs(std::span<char*> words) : folder(resolve(words[0])), container(words[1]) {
    for (const std::string_view word : words.subspan(2)) {
      const std::string_view flag = word.substr(0, word.find('='));
      const std::string_view value = word.substr(word.find('=') + 1);
      if (flag == "name") options.version = value;
      if (flag == "name" || flag == "read-only") options.read_only = true;
      if (flag == "write-back") options.commits = CommitPolicy::write_back;
      if (flag == "staging") options.staging = value;
      if (flag == "staging-size") options.staging_bytes = parse_size(value).value();
      if (flag == "lock-timeout") {
        options.lock_timeout =
            std::chrono::ceil<std::chrono::milliseconds>(parse_duration(value).value());
      }
      if (flag == "allow-other") allows_others = true;
      if (flag == "foreground") foreground = true;
    }
    if (container.starts_with('/')) container = resolve(container);
    while (container.size() > 1 && container.ends_with('/')) container.pop_back();
  }

  /// The mount table is the only record of a mount, so the source field encodes the container, the
  /// version and write-back mode.
  [[nodiscard]] Mounted entry() const {
    std::string source(options.commits == CommitPolicy::write_back ? write_back_prefix : "");
    source += container;
    if (!options.version.empty()) source.append("@").append(options.version);
    return {source, "fuse.railyard", options.read_only, allows_others};
  }

  std::string folder;
  std::string container;
  FileSystemOptions options;
  bool allows_others = false;
  bool foreground = false;
};

void report(std::string_view done) {
  std::fwrite(done.data(), 1, done.size(), stdout);
  std::fflush(stdout);
}

// A daemon whose container, staging folder or log lay under its own mount point would deadlock.
void refuse_hiding(const MountArgs& args, const Settings& settings) {
  const std::string staging = args.options.staging.empty()
                                  ? lookup(settings.environment(), "TMPDIR").value_or("/tmp")
                                  : args.options.staging;
  const auto refuse_if_hidden = [&](const std::string& path, std::string_view what) {
    if (!(path + '/').starts_with(args.folder + '/') && args.folder != "/") return;
    fail(ErrorKind::invalid, "a mount on {} would hide {}, {}; use another folder", args.folder,
         what, path);
  };
  refuse_if_hidden(args.container, "the container");
  refuse_if_hidden(resolve(staging), "the staging folder");
  for (const char* setting : {"log-file", "metrics-file"}) {
    const Settings::Value file = settings.get(setting);
    if (!file.text.empty())
      refuse_if_hidden(resolve(file.text), fmt::format("the file of --{}", setting));
  }
}

bool is_mounted_already(const MountArgs& args) {
  for (;;) {
    const auto mounted = mounted_on(args.folder);
    if (!mounted || !mounted->is_railyard()) return false;
    if (is_stale(args.folder) || shows_destroyed_container(args.folder)) {
      remove_mount(args.folder, true);
    } else if (mounted == args.entry()) {
      return true;
    } else {
      fail(ErrorKind::conflict, "{} has another mount, {}{}; unmount it, or use another folder",
           args.folder, mounted->source, mounted->read_only ? " (read-only)" : "");
    }
  }
}

/// Forks. The parent exits with 0 once the child is ready, or else with the child's exit status.
class Daemonizer {
 public:
  Daemonizer() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(errno, "make", "a pipe");
    const Descriptor read_end(ends[0]);
    ready_ = Descriptor(ends[1]);
    const pid_t child = ::fork();
    if (child < 0) fail_errno(errno, "start", "the mount's daemon");
    if (child == 0) return;

    ready_ = {};
    char sign = 0;
    if (::read(read_end.get(), &sign, 1) == 1) ::_exit(0);
    int status = 0;
    ::waitpid(child, &status, 0);
    if (WIFEXITED(status)) ::_exit(WEXITSTATUS(status));
    fail(ErrorKind::failed, "the mount's daemon ended with signal {}; try --foreground",
         WTERMSIG(status));
  }

  void announce_ready() {
    // `railyard` has redirected standard input to /dev/null.
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(STDIN_FILENO, stream);
    [[maybe_unused]] const int moved = ::chdir("/");
    [[maybe_unused]] const auto sent = ::write(ready_.get(), "", 1);
    ready_ = {};
  }

 private:
  Descriptor ready_;
};

[[noreturn]] void serve(const MountArgs& args, const Settings& settings, Descriptor lock,
                        std::optional<Daemonizer>& daemonizer) {
  // With a malloc arena for each thread, every arena would keep its own peak memory.
  ::mallopt(M_ARENA_MAX, 1);
  // Never destroyed: the library's threads may send a notice while the process exits.
  Log& log = *new Log(settings, args.folder);
  // Pruning that version would remove files through the mount.
  internal::require_outside_versions(args.folder);
  Mount mount(args.container, args.options, settings, log);

  std::error_code unmade;
  std::filesystem::create_directories(args.folder, unmade);
  if (unmade) fail_errno(unmade.value(), "make the folder", args.folder);

  std::optional<Session> session(std::in_place, mount, args.folder, args.entry());
  lock = {};
  if (daemonizer) {
    report("mounted");
    log.use_file();
    daemonizer->announce_ready();
  }
  const std::string served = outcome_of([&] { session->serve(); });
  mount.is_ending = true;
  const std::string committed = outcome_of([&] { mount.commit(); });
  mount.await_lock_waiters();
  session.reset();
  try {
    internal::collect_garbage(mount.files);
  } catch (const Error& error) {
    log.write(fmt::format("could not free what edits have left: {}", error.what()));
  }
  internal::flush_log(mount.files);
  mount.unmount_channel.send(committed);
  try {
    require_success(committed, "changes that were not committed are lost");
    require_success(served, "the mount has ended");
  } catch (const Error& error) {
    log.write(error.what());
    ::_exit(static_cast<int>(error.kind()));
  }
  ::_exit(0);
}

void mount(const MountArgs& args) {
  const Settings settings;
  refuse_hiding(args, settings);
  std::optional<Daemonizer> daemonizer;
  if (!args.foreground) daemonizer.emplace();

  Descriptor lock = lock_mount_point(args.folder);
  if (!is_mounted_already(args)) serve(args, settings, std::move(lock), daemonizer);
  if (args.foreground) {
    fail(ErrorKind::conflict, "{} is mounted already; unmount it, or leave out --foreground",
         args.folder);
  }
  report("already mounted");
}

void clear_stale(const std::string& folder, const Mounted& mounted) {
  remove_mount(folder, true);
  if (mounted.source.starts_with(write_back_prefix)) {
    fail(ErrorKind::outcome_unknown,
         "cleared {}, whose daemon had died; with --write-back its last changes may be lost, so "
         "mount it and check them",
         folder);
  }
  report("cleared the stale mount on");
}

void unmount(const std::string& folder) {
  const Descriptor lock = lock_mount_point(folder);
  const auto mounted = mounted_on(folder);
  if (!mounted) return report("nothing is mounted on");
  if (!mounted->is_railyard()) {
    fail(ErrorKind::invalid, "{} is a mount of {}, not of a container; use umount", folder,
         mounted->type);
  }

  std::string answer(2 * PIPE_BUF, '\0');
  const ssize_t bytes =
      ::getxattr(folder.c_str(), commit_attribute.data(), answer.data(), answer.size());
  if (const int code = errno; bytes < 0) {
    if (is_stale(folder)) return clear_stale(folder, *mounted);
    fail_errno(code, "commit", folder);
  }
  answer.resize(bytes);
  const std::size_t line_end = answer.find('\n');
  require_success(answer.substr(line_end + 1),
                  fmt::format("{} stays mounted, as it cannot commit", folder));

  const UnmountListener daemon(answer.substr(0, line_end));
  remove_mount(folder, false);
  require_success(daemon.stop_daemon(),
                  fmt::format("what was written while {} was being unmounted is lost", folder));
  report("unmounted");
}

int run(std::span<char*> words) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::string_view verb = words.empty() ? "" : words[0];
    if (verb == "mount" && words.size() >= 3) {
      mount(MountArgs(words.subspan(1)));
    } else if (verb == "unmount" && words.size() == 2) {
      unmount(resolve(words[1]));
    } else {
      fail(ErrorKind::invalid, "this program is not for running by hand; use `railyard mount`");
    }
    return 0;
  } catch (const Error& error) {
    log_stderr(error.what());
    return static_cast<int>(error.kind());
  } catch (const std::exception& error) {
    log_stderr(error.what());
    return static_cast<int>(ErrorKind::failed);
  }
}

}  // namespace
}  // namespace railyard::fuse

int main(int argc, char** argv) { return railyard::fuse::run({argv + 1, argv + argc}); }
