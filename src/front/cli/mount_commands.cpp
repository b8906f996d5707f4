#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "hosts.hpp"
#include "launch/worker_process.hpp"

namespace railyard::cli {
namespace {

using Words = std::vector<std::string>;

constexpr int tick_ms = 5;
constexpr std::uint64_t min_staging_bytes = mib;

std::string fuse_program() {
  const auto path = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
                    "libexec/railyard-fuse";
  if (::access(path.c_str(), X_OK) != 0) {
    fail(ErrorKind::unsupported, "{} is missing; build Railyard with libfuse 3.10 or later",
         path.string());
  }
  return path;
}

/// Runs railyard-fuse and waits for it. Returns its standard output, or throws its error.
std::string run_fuse_program(Words words, const Context& context) {
  words.insert(words.begin(), fuse_program());
  launch::WorkerProcess process(words, with_settings(context.settings()));
  Child& child = process.child();
  while (!child.has_ended()) {
    if (stop_signal() != 0) child.signal(SIGTERM);
    ::poll(nullptr, 0, tick_ms);
  }
  if (child.exit_code() != 0 && stop_signal() != 0) fail_cancelled();

  const Words messages = process.messages(64 * kib);
  const bool failed = child.exit_code() != 0;
  if (failed && messages.empty()) {
    fail(ErrorKind::failed, "{} ended with {}; run the same command again", words[0],
         child.ending());
  }
  for (std::size_t at = 0; at + (failed ? 1 : 0) < messages.size(); ++at) {
    context.notice(messages[at]);
  }
  if (failed)
    throw_error(launch::kind_of_exit(child.exit_code()).value_or(ErrorKind::failed),
                messages.back());
  return std::string(trim(process.output()));
}

[[noreturn]] void exec_fuse_program(Words words, const Context& context) {
  words.insert(words.begin(), fuse_program());
  Words variables;
  for (const auto& [name, value] : with_settings(context.settings())) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const auto pointers_to = [](Words& texts) {
    std::vector<char*> pointers(texts.size() + 1);
    std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
    return pointers;
  };
  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::execve(words[0].c_str(), pointers_to(words).data(), pointers_to(variables).data());
  fail_errno(errno, "start", words[0]);
}

void run_everywhere(const Arguments& arguments, Context& context, Words words) {
  const std::string verb = words.front();
  words.emplace_back("--");
  for (const std::string& operand : arguments.operands) words.push_back(absolute_location(operand));
  const auto hosts =
      run_on_hosts(hosts_of(arguments, context.settings()), context.settings(), std::move(words));

  std::vector<const launch::HostReport*> failures;
  for (const launch::HostReport& host : hosts) {
    if (host.succeeded()) continue;
    if (!failures.empty()) context.notice(fmt::format("{}: {}", host.host, host.error()));
    failures.push_back(&host);
  }
  const std::string all = format_count(hosts.size(), "host");
  if (failures.empty()) return context.summarize(fmt::format("{}ed on {}", verb, all));
  const launch::HostReport& first = *failures.front();
  fail(launch::kind_of_exit(first.exit_code).value_or(ErrorKind::unavailable),
       "{} failed on {} of {}; {}: {}", verb, failures.size(), all, first.host, first.error());
}

void check_mount(const Arguments& arguments) {
  if (arguments.operands.size() % 2 != 0) {
    fail(ErrorKind::invalid, "'{}' has no DIR; give one after each CONTAINER",
         arguments.operands.back());
  }
  if (arguments.has("staging-size") &&
      parse_size(arguments.value("staging-size")).value_or(0) < min_staging_bytes) {
    fail(ErrorKind::invalid, "--staging-size cannot be '{}'; use 1M or more, such as 4G",
         arguments.value("staging-size"));
  }
  if (arguments.has("lock-timeout")) {
    const Duration timeout = parse_duration(arguments.value("lock-timeout")).value_or(0s);
    if (timeout < 100ms || timeout > 3600s) {
      fail(ErrorKind::invalid, "--lock-timeout cannot be '{}'; use 0.1s to 1h, such as 60s",
           arguments.value("lock-timeout"));
    }
  }
  if (arguments.has("write-back") && (arguments.has("name") || arguments.has("read-only"))) {
    fail(ErrorKind::invalid, "--name and --read-only allow no writing; leave out --write-back");
  }
  if (arguments.has("foreground") && (arguments.operands.size() > 2 || uses_hosts(arguments))) {
    fail(ErrorKind::invalid, "--foreground serves one container on this host; run one for each");
  }
}

void require_folder(const std::string& operand) {
  if (absolute_location(operand).starts_with('/')) return;
  fail(ErrorKind::invalid, "{} is not a local folder; give the folder of the mount", operand);
}

/// "name=x" or "read-only", for each flag that describes the mount.
Words mount_flags(const Arguments& arguments) {
  Words flags;
  for (const auto& [name, values] : arguments.flags) {
    if (name == hosts_flag.name || name == launcher_flag.name) continue;
    if (name == "staging") {
      flags.push_back(fmt::format("{}={}", name, absolute_location(values.back())));
    } else if (name == "name" || name == "staging-size" || name == "lock-timeout") {
      flags.push_back(fmt::format("{}={}", name, values.back()));
    } else {
      flags.push_back(name);
    }
  }
  return flags;
}

void mount(const Arguments& arguments, Context& context) {
  context.refuse_json("mount");
  check_mount(arguments);
  const Words& operands = arguments.operands;
  for (std::size_t at = 1; at < operands.size(); at += 2) require_folder(operands[at]);
  const Words flags = mount_flags(arguments);
  if (uses_hosts(arguments)) {
    Words words{"mount"};
    for (const std::string& flag : flags) words.push_back(fmt::format("--{}", flag));
    return run_everywhere(arguments, context, words);
  }
  for (std::size_t at = 0; at < operands.size(); at += 2) {
    Words words{"mount", operands[at + 1], absolute_location(operands[at])};
    words.insert(words.end(), flags.begin(), flags.end());
    if (arguments.has("foreground")) exec_fuse_program(words, context);
    context.summarize(fmt::format("{} {} on {}", run_fuse_program(words, context), operands[at],
                                  operands[at + 1]));
  }
}

// If one folder fails, the others are still committed and unmounted.
void unmount(const Arguments& arguments, Context& context) {
  context.refuse_json("unmount");
  std::ranges::for_each(arguments.operands, require_folder);
  if (uses_hosts(arguments)) return run_everywhere(arguments, context, {"unmount"});
  std::optional<Error> failure;
  for (const std::string& folder : arguments.operands) {
    try {
      context.summarize(
          fmt::format("{} {}", run_fuse_program({"unmount", folder}, context), folder));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      if (failure) context.notice(failure->what());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

}  // namespace

std::vector<Command> mount_commands() {
  return {
      {.name = "mount",
       .operands = "CONTAINER DIR [CONTAINER DIR]...",
       .summary = "Show a container as a folder",
       .details = "Returns once the mount is ready. Makes the container and the folder if need\n"
                  "be, and clears a stale mount. A close or an fsync that succeeds has committed\n"
                  "its file, and a later open on any node sees it. A rerun is safe.",
       .flags = {{"name", "NAME", "Show this version, read-only"},
                 {"read-only", "", "Refuse every change"},
                 {"write-back", "", "Let close return at once; commits follow within a second"},
                 {"staging", "DIR", "Where writes wait for their upload; TMPDIR by default"},
                 {"staging-size", "SIZE", "How much may wait there; 256M by default"},
                 {"lock-timeout", "TIME",
                  "Others may take its locks after this silence; 20s by default"},
                 {"allow-other", "", "Let other users in, as far as the files' modes do"},
                 {"foreground", "", "Stay until it is unmounted, and log to standard error"},
                 hosts_flag,
                 launcher_flag},
       .examples = {"railyard mount s3://bucket/run42 /tmp/run42",
                    "railyard mount /lustre/data /tmp/data --read-only --hosts 'node[01-99]'"},
       .run = mount},
      {.name = "unmount",
       .operands = "DIR...",
       .summary = "Commit a mount's changes, and take it away",
       .details = "If it cannot commit, or the folder is in use, it fails and the mount stays.\n"
                  "A folder with no mount is no error.",
       .flags = {hosts_flag, launcher_flag},
       .examples = {"railyard unmount /tmp/run42", "railyard unmount /tmp/data --launcher pdsh"},
       .run = unmount},
  };
}

}  // namespace railyard::cli
