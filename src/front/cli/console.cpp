#include "console.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <utility>

#include "process.hpp"
#include "railyard/text.hpp"

namespace railyard::cli::console {
namespace {

constexpr std::string_view erase_rest = "\x1b[K";

struct Screen {
  std::mutex mutex;
  std::string status;
};

Screen& screen() {
  // Never destroyed: the library's threads may send a notice while the process exits.
  static auto* const state = new Screen;
  return *state;
}

}  // namespace

void say(std::string_view message) {
  std::string text = fmt::format("railyard: {}\n", printable(message));
  const std::scoped_lock lock(screen().mutex);
  if (!screen().status.empty()) text = fmt::format("\r{}{}{}", erase_rest, text, screen().status);
  write_unless_stopped(STDERR_FILENO, text);
}

bool is_terminal() {
  const char* type = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return ::isatty(STDERR_FILENO) == 1 && (type == nullptr || std::string_view(type) != "dumb");
}

std::size_t status_width() {
  winsize size{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  // Some terminals wrap as soon as the last column is written.
  return (known ? size.ws_col : 80) - 1;
}

void show_status(std::string line) {
  const std::scoped_lock lock(screen().mutex);
  if (line == screen().status) return;
  write_unless_stopped(STDERR_FILENO, fmt::format("\r{}{}", line, erase_rest));
  screen().status = std::move(line);
}

}  // namespace railyard::cli::console
