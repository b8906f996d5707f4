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
constexpr int pulses_in_patience = 8;
constexpr Duration time_to_stop = 5s;
constexpr std::size_t most_output_bytes = 4 * mib;
constexpr std::size_t most_message_bytes = 4 * kib;

void send(std::string_view lines) { write_unless_stopped(STDOUT_FILENO, lines); }

// Waits up to `wait_ms`. True if standard output has lost its reader, or a stop signal has come.
bool is_abandoned(int wait_ms) {
  pollfd output{.fd = STDOUT_FILENO};
  return ::poll(&output, 1, wait_ms) > 0 || stop_signal() != 0;
}

std::string tail_of(const Descriptor& file, std::size_t most_bytes) {
  struct stat status{};
  ::fstat(file.get(), &status);
  std::string text(std::min<std::size_t>(status.st_size, most_bytes), '\0');
  text.resize(file.read_at(status.st_size - text.size(), text, "a worker's output"));
  return text;
}

// The worker process. It has its own session, and writes to files rather than pipes, so a daemon
// that it leaves behind blocks nobody.
class Worker {
 public:
  Worker(const launch::Order& order, const Environment& environment)
      : child_(command_of(order), environment,
               {.output = output_.get(), .errors = errors_.get(), .own_session = true},
               order.executable) {}

  bool has_ended() { return child_.has_ended(); }

  launch::EventKind pulse() {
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
                              tail_of(output_, most_output_bytes)};
    constexpr std::string_view prefix = "railyard: ";
    const std::string errors = tail_of(errors_, most_message_bytes);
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
    const Instant limit = std::chrono::steady_clock::now() + time_to_stop;
    while (!has_ended() && std::chrono::steady_clock::now() < limit) ::poll(nullptr, 0, tick_ms);
  }

 private:
  static std::vector<std::string> command_of(const launch::Order& order) {
    std::vector<std::string> words = order.words;
    words.insert(words.begin(), order.executable);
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
  Relay(launch::Order order, const Environment& environment) {
    if (order.hosts.size() < 2) return;
    order.hosts.erase(order.hosts.begin());
    launch::Launcher launcher = launch::make_launcher(order.launcher, environment);
    fleet_.emplace(
        std::move(order), std::move(launcher),
        launch::Fleet::Listener{
            [](const auto& host, launch::EventKind kind) { send(launch::pulse_line(host, kind)); },
            [](const launch::HostReport& report) { send(launch::report_lines(report)); }});
  }

  [[nodiscard]] bool is_active() const { return fleet_ && !fleet_->is_done(); }

  void step() {
    try {
      if (fleet_) fleet_->step();
    } catch (const Error&) {
      fleet_.reset();
    }
  }

 private:
  std::optional<launch::Fleet> fleet_;
};

void serve(const Arguments& arguments, Context& context) {
  Environment environment = context.settings().environment();
  const launch::Order order = launch::receive_order(arguments.operands, environment);
  const std::string sender = launch::sender_of(order, environment);
  environment.erase(std::string(launch::order_variable));
  for (const auto& [name, value] : order.environment) environment[name] = value;
  // Operands are absolute paths, so the worker can run on a host that lacks the working folder.
  [[maybe_unused]] const int moved = ::chdir(order.folder.c_str());

  Worker worker(order, environment);
  Relay relay(order, environment);
  bool reported = false;
  Instant next_pulse;
  while (!reported || relay.is_active()) {
    if (const Instant now = std::chrono::steady_clock::now(); now >= next_pulse) {
      send(launch::pulse_line(sender, worker.pulse()));
      next_pulse = now + order.patience() / pulses_in_patience;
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
  return {.name = launch::agent_name, .operands = "[ORDER]...", .most_operands = 2, .run = serve};
}

}  // namespace railyard::cli
