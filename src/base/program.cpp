#include "base/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/child.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

// Waits briefly for output, and returns whether some came.
bool read_some(const Descriptor& pipe, std::string& output) {
  constexpr int timeout_ms = 5;
  pollfd wanted{.fd = pipe.get(), .events = POLLIN};
  if (TEMP_FAILURE_RETRY(::poll(&wanted, 1, timeout_ms)) <= 0) return false;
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
  Child child(std::move(*words), environment, {.output = writer.get()}, name);

  // Wait for the program to exit, not for end of file: a daemon that it leaves behind may keep the
  // pipe open.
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
  if (child.exit_code() != 0) {
    fail(ErrorKind::failed, "{} ended with {}; run it by itself to see why", name, child.ending());
  }
  return output;
}

}  // namespace railyard
