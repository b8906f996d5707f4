#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <utility>

#include "command.hpp"
#include "context.hpp"
#include "launch/remote_launcher.hpp"
#include "launch/worker_process.hpp"

namespace railyard::cli {
namespace {

constexpr int tick_ms = 20;
constexpr int heartbeats_per_timeout = 8;
constexpr Duration stop_grace_period = 5s;

void send(std::string_view lines) { write_unless_stopped(STDOUT_FILENO, lines); }

// Waits up to `wait_ms`. True if standard output has lost its reader, or a stop signal has come.
bool is_abandoned(int wait_ms) {
  pollfd output{.fd = STDOUT_FILENO};
  return ::poll(&output, 1, wait_ms) > 0 || stop_signal() != 0;
}

void stop(Child& worker) {
  worker.signal(SIGTERM);
  const Instant limit = std::chrono::steady_clock::now() + stop_grace_period;
  while (!worker.has_ended() && std::chrono::steady_clock::now() < limit)
    ::poll(nullptr, 0, tick_ms);
}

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

  std::vector<std::string> words = spec.words;
  words.insert(words.begin(), spec.executable);
  launch::WorkerProcess worker(words, environment);
  Relay relay(spec, environment);
  bool reported = false;
  Instant next_heartbeat;
  while (!reported || relay.is_active()) {
    if (const Instant now = std::chrono::steady_clock::now(); now >= next_heartbeat) {
      send(launch::heartbeat_line(sender, worker.heartbeat_kind()));
      next_heartbeat = now + spec.silence_timeout() / heartbeats_per_timeout;
    }
    if (relay.is_active()) relay.step();
    if (is_abandoned(relay.is_active() ? 0 : tick_ms)) return stop(worker.child());
    if (worker.child().has_ended() && !std::exchange(reported, true)) {
      send(launch::report_lines(worker.report(sender)));
    }
  }
}

}  // namespace

// launch/spec_delivery.cpp explains the operands.
Command agent_command() {
  return {.name = launch::agent_name, .operands = "[FILE] [PAD]", .run = run_agent};
}

}  // namespace railyard::cli
