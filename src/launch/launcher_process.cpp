#include "launch/launcher_process.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::launch {
namespace {

constexpr Duration exit_grace_period = 2s;
constexpr std::size_t max_error_text_bytes = 300;
constexpr std::size_t pipe_bytes = 64 * kib;

}  // namespace

LauncherProcess::LauncherProcess(LaunchCommand command, const std::vector<std::string>& hosts)
    : command_(std::move(command)) {
  for (const std::string& name : command_.aliases.empty() ? hosts : command_.aliases) {
    host_indexes_.emplace(name, host_indexes_.size());
  }
  const std::string& program = command_.words.front();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(errno, "start", program);
  pipe_ = Descriptor(ends[0]);
  const Descriptor writer(ends[1]);
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  const Descriptor input = std::move(command_.input);
  child_.emplace(command_.words, command_.environment,
                 ChildOptions{input.get(), writer.get(), writer.get(), /*own_session=*/true},
                 program);
}

// Waits for the program's exit, not for the pipe's end: ssh's master connection may keep the pipe
// open.
bool LauncherProcess::listen(const Listener& listener) {
  const bool ended = child_->has_ended();
  static std::array<char, pipe_bytes> buffer;
  const ssize_t count = pipe_ ? ::read(pipe_.get(), buffer.data(), buffer.size()) : 0;
  if (count > 0) partial_line_.append(buffer.data(), count);
  if (count == 0) pipe_ = {};

  const bool drained = ended && std::cmp_less(count, buffer.size());
  if (drained || partial_line_.size() > 2 * pipe_bytes) partial_line_ += '\n';
  auto lines = split(partial_line_, '\n');
  const std::string rest(lines.back());
  lines.pop_back();
  for (const std::string_view line : lines) take_line(line, listener);
  partial_line_ = rest;
  return !drained;
}

void LauncherProcess::take_line(std::string_view line, const Listener& listener) {
  const auto event = parse_event(line);
  if (!event) {
    // Keeps the start and the end of the text, since programs put the cause first or last. Skips
    // lines that are only separators.
    if (line.find_first_not_of("-=* \t\r") == std::string_view::npos) return;
    error_text_ += fmt::format("{}{}", error_text_.empty() ? "" : " ", trim(line));
    if (error_text_.size() > max_error_text_bytes) {
      error_text_.replace(max_error_text_bytes / 2, error_text_.size() - max_error_text_bytes,
                          " ... ");
    }
    return;
  }

  const std::string_view label = event->label.substr(0, event->label.find(':'));
  const auto found = host_indexes_.size() == 1
                         ? host_indexes_.begin()
                         : host_indexes_.find(event->sender == "-" ? label : event->sender);
  if (found == host_indexes_.end()) return;
  const std::size_t index = found->second;
  error_text_.clear();  // Text before an event was a login banner, or harmless.
  if (event->kind == EventKind::busy || event->kind == EventKind::idle) {
    return listener.on_heartbeat(index, event->kind);
  }
  partial_reports_[index] += event->bytes;
  if (event->kind != EventKind::report) return;
  if (auto report = decode_report(partial_reports_.extract(index).mapped())) {
    listener.on_report(index, std::move(*report));
  }
}

void LauncherProcess::terminate() {
  const Instant now = std::chrono::steady_clock::now();
  if (!terminated_at_) {
    terminated_at_ = now;
    child_->signal(SIGTERM);
  } else if (now > *terminated_at_ + exit_grace_period) {
    child_->signal(SIGKILL);
  }
}

bool LauncherProcess::is_stuck() const {
  return terminated_at_ &&
         std::chrono::steady_clock::now() > *terminated_at_ + 2 * exit_grace_period;
}

std::string LauncherProcess::error_text() const {
  if (!error_text_.empty()) return error_text_;
  return fmt::format("{} ended with {}", command_.words.front(), child_->ending());
}

}  // namespace railyard::launch
