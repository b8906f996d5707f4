#include "launch/attempt.hpp"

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

constexpr Duration time_to_leave = 2s;
constexpr std::size_t longest_complaint = 300;
constexpr std::size_t pipe_bytes = 64 * kib;

}  // namespace

Attempt::Attempt(Dispatch dispatch, const std::vector<std::string>& hosts)
    : dispatch_(std::move(dispatch)) {
  for (const std::string& name : dispatch_.aliases.empty() ? hosts : dispatch_.aliases) {
    places_.emplace(name, places_.size());
  }
  const std::string& program = dispatch_.words.front();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno(errno, "start", program);
  pipe_ = Descriptor(ends[0]);
  const Descriptor writer(ends[1]);
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  const Descriptor input = std::move(dispatch_.input);
  child_.emplace(dispatch_.words, dispatch_.environment,
                 ChildOptions{input.get(), writer.get(), writer.get(), /*own_session=*/true},
                 program);
}

// Waits for the program's exit, not for the pipe's end: ssh's master connection may keep the pipe
// open.
bool Attempt::listen(const Listener& listener) {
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

void Attempt::take_line(std::string_view line, const Listener& listener) {
  const auto event = parse_event(line);
  if (!event) {
    // Keeps the start and the end of the text, since programs put the cause first or last. Skips
    // lines that are only separators.
    if (line.find_first_not_of("-=* \t\r") == std::string_view::npos) return;
    complaint_ += fmt::format("{}{}", complaint_.empty() ? "" : " ", trim(line));
    if (complaint_.size() > longest_complaint) {
      complaint_.replace(longest_complaint / 2, complaint_.size() - longest_complaint, " ... ");
    }
    return;
  }

  const std::string_view label = event->label.substr(0, event->label.find(':'));
  const auto found = places_.size() == 1
                         ? places_.begin()
                         : places_.find(event->sender == "-" ? label : event->sender);
  if (found == places_.end()) return;
  const std::size_t place = found->second;
  complaint_.clear();  // Text before an event was a login banner, or harmless.
  if (event->kind == EventKind::busy || event->kind == EventKind::idle) {
    return listener.on_pulse(place, event->kind);
  }
  partial_reports_[place] += event->bytes;
  if (event->kind != EventKind::report) return;
  if (auto report = decode_report(partial_reports_.extract(place).mapped())) {
    listener.on_report(place, std::move(*report));
  }
}

void Attempt::dismiss() {
  const Instant now = std::chrono::steady_clock::now();
  if (!dismissed_) {
    dismissed_ = now;
    child_->signal(SIGTERM);
  } else if (now > *dismissed_ + time_to_leave) {
    child_->signal(SIGKILL);
  }
}

bool Attempt::is_stuck() const {
  return dismissed_ && std::chrono::steady_clock::now() > *dismissed_ + 2 * time_to_leave;
}

std::string Attempt::complaint() const {
  if (!complaint_.empty()) return complaint_;
  return fmt::format("{} ended with {}", dispatch_.words.front(), child_->ending());
}

}  // namespace railyard::launch
