#include "launch/worker_process.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/text.hpp"

namespace railyard::launch {
namespace {

constexpr std::size_t max_output_bytes = 4 * mib;
constexpr std::size_t max_message_bytes = 4 * kib;

std::string tail_of(const Descriptor& file, std::size_t max_bytes) {
  struct stat status{};
  ::fstat(file.get(), &status);
  std::string text(std::min<std::size_t>(status.st_size, max_bytes), '\0');
  text.resize(file.read_at(status.st_size - text.size(), text, "a worker's output"));
  return text;
}

}  // namespace

std::string WorkerProcess::output() const { return tail_of(output_, max_output_bytes); }

std::vector<std::string> WorkerProcess::messages(std::size_t max_bytes) const {
  constexpr std::string_view prefix = "railyard: ";
  const std::string errors = tail_of(errors_, max_bytes);
  std::vector<std::string> lines;
  for (const std::string_view line : split(errors, '\n')) {
    if (!line.empty())
      lines.emplace_back(line.substr(line.starts_with(prefix) ? prefix.size() : 0));
  }
  return lines;
}

EventKind WorkerProcess::heartbeat_kind() {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(child_.pid(), &clock) != 0 || ::clock_gettime(clock, &used) != 0) {
    return EventKind::busy;
  }
  const Duration total = std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
  return std::exchange(cpu_time_, total) == total ? EventKind::idle : EventKind::busy;
}

HostReport WorkerProcess::report(const std::string& sender) const {
  HostReport report{sender, HostState::ended, child_.exit_code(), output(),
                    messages(max_message_bytes)};
  if (child_.ending().starts_with("signal")) {
    report.state = HostState::lost;
    report.messages = {std::string("its worker ended with ").append(child_.ending())};
  }
  return report;
}

}  // namespace railyard::launch
