#include "host_agent.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <optional>
#include <utility>

#include "base/child.hpp"
#include "base/text.hpp"
#include "context.hpp"
#include "launch/remote_launcher.hpp"

namespace railyard::cli {
namespace {

constexpr int tick_ms = 20;
constexpr int heartbeats_per_timeout = 8;
constexpr Duration stop_grace_period = 5s;
constexpr std::size_t max_output_bytes = 4 * mib;
constexpr std::size_t max_message_bytes = 4 * kib;

void send(std::string_view lines) { write_unless_stopped(STDOUT_FILENO, lines); }

// Waits up to `wait_ms`. True if standard output has lost its reader, or a stop signal has come.
bool is_abandoned(int wait_ms) {
  pollfd output{.fd = STDOUT_FILENO};
  return ::poll(&output, 1, wait_ms) > 0 || stop_signal() != 0;
}

std::string tail_of(const Descriptor& file, std::size_t max_bytes) {
  struct stat status{};
  ::fstat(file.get(), &status);
  std::string text(std::min<std::size_t>(status.st_size, max_bytes), '\0');
  text.resize(file.read_at(status.st_size - text.size(), text, "a worker's output"));
  return text;
}

// The worker process. It has its own session, and writes to files rather than pipes, so a daemon
// that it leaves behind blocks nobody.
class Worker {
 public:
  Worker(const launch::LaunchSpec& spec, const Environment& environment)
      : child_(command_of(spec), environment,
               {.output = output_.get(), .errors = errors_.get(), .own_session = true},
               spec.executable) {}

  bool has_ended() { return child_.has_ended(); }

  launch::EventKind heartbeat_kind() {
    clockid_t clock{};
    timespec used{};
    if (::clock_getcpuclockid(child_.pid(), &clock) != 0 || ::clock_gettime(clock, &used) != 0) {
      return launch::EventKind::busy;
    }
    const Duration total = std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
    return std::exchange(cpu_time_, total) == total ? launch::EventKind::idle
                                                    : launch::EventKind::busy;
  }

  [[nodiscard]] launch::HostReport report(const std::string& sender) const {
    launch::HostReport report{sender, launch::HostState::ended, child_.exit_code(),
                              tail_of(output_, max_output_bytes)};
    constexpr std::string_view prefix = "railyard: ";
    const std::string errors = tail_of(errors_, max_message_bytes);
    for (const std::string_view line : split(errors, '\n')) {
      if (line.empty()) continue;
      report.messages.emplace_back(line.substr(line.starts_with(prefix) ? prefix.size() : 0));
    }
    if (child_.ending().starts_with("signal")) {
      report.state = launch::HostState::lost;
      report.messages = {std::string("its worker ended with ").append(child_.ending())};
    }
    return report;
  }

  void stop() {
    child_.signal(SIGTERM);
    const Instant limit = std::chrono::steady_clock::now() + stop_grace_period;
    while (!has_ended() && std::chrono::steady_clock::now() < limit) ::poll(nullptr, 0, tick_ms);
  }

 private:
  static std::vector<std::string> command_of(const launch::LaunchSpec& spec) {
    std::vector<std::string> words = spec.words;
    words.insert(words.begin(), spec.executable);
    return words;
  }

  Descriptor output_ = launch::memory_file();
  Descriptor errors_ = launch::memory_file();
  Child child_;
  Duration cpu_time_{-1};
};

// Starts agents on this agent's other hosts, and forwards their heartbeats and reports. If the
// relay fails, the process that started this agent retries those hosts once the agent has exited.
class Relay {
 public:
  Relay(launch::LaunchSpec spec, const Environment& environment) {
    if (spec.hosts.size() < 2) return;
    spec.hosts.erase(spec.hosts.begin());
    launch::Launcher launcher = launch::make_launcher(spec.launcher, environment);
    remote_launcher_.emplace(
        std::move(spec), std::move(launcher),
        launch::RemoteLauncher::Listener{
            [](const auto& host, launch::EventKind kind) {
              send(launch::heartbeat_line(host, kind));
            },
            [](const launch::HostReport& report) { send(launch::report_lines(report)); }});
  }

  [[nodiscard]] bool is_active() const { return remote_launcher_ && !remote_launcher_->is_done(); }

  void step() {
    try {
      if (remote_launcher_) remote_launcher_->step();
    } catch (const Error&) {
      remote_launcher_.reset();
    }
  }

 private:
  std::optional<launch::RemoteLauncher> remote_launcher_;
};

void run_agent(const Arguments& arguments, Context& context) {
  Environment environment = context.settings().environment();
  const launch::LaunchSpec spec = launch::receive_spec(arguments.operands, environment);
  const std::string sender = launch::sender_of(spec, environment);
  environment.erase(std::string(launch::spec_variable));
  for (const auto& [name, value] : spec.environment) environment[name] = value;
  // Operands are absolute paths, so the worker can run on a host that lacks the working folder.
  [[maybe_unused]] const int moved = ::chdir(spec.folder.c_str());

  Worker worker(spec, environment);
  Relay relay(spec, environment);
  bool reported = false;
  Instant next_heartbeat;
  while (!reported || relay.is_active()) {
    if (const Instant now = std::chrono::steady_clock::now(); now >= next_heartbeat) {
      send(launch::heartbeat_line(sender, worker.heartbeat_kind()));
      next_heartbeat = now + spec.silence_timeout() / heartbeats_per_timeout;
    }
    if (relay.is_active()) relay.step();
    if (is_abandoned(relay.is_active() ? 0 : tick_ms)) return worker.stop();
    if (worker.has_ended() && !std::exchange(reported, true)) {
      send(launch::report_lines(worker.report(sender)));
    }
  }
}

}  // namespace

Command agent_command() {
  return {
      .name = launch::agent_name, .operands = "[ORDER]...", .max_operands = 2, .run = run_agent};
}

}  // namespace railyard::cli
