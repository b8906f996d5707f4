#include "log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <syslog.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <ctime>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace railyard::fuse {
namespace {

std::string log_file(const Environment& environment) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  const std::string name = fmt::format("railyard/mount-{}.log", host.data());
  if (const auto state = lookup(environment, "XDG_STATE_HOME")) {
    return fmt::format("{}/{}", *state, name);
  }
  const auto home = lookup(environment, "HOME");
  return home ? fmt::format("{}/.local/state/{}", *home, name) : "";
}

}  // namespace

Log::Log(const Settings& settings, std::string folder)
    : file_(log_file(settings.environment())), folder_(std::move(folder)) {
  // A log file inside the mount would deadlock on the request whose failure is being logged.
  if (file_.starts_with(folder_ + '/')) file_.clear();
}

void Log::use_file() {
  const std::scoped_lock lock(mutex_);
  uses_file_ = true;
}

void Log::write(std::string_view message) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    const std::time_t now = std::time(nullptr);
    // Drop repeats within one second, as the kernel retries a failed read page by page.
    if (message == last_message_ && now == last_second_) return;
    last_message_ = message;
    last_second_ = now;
    if (!uses_file_) return log_stderr(message);

    std::tm parts{};
    std::array<char, 32> time{};
    std::strftime(time.data(), time.size(), "%FT%TZ", ::gmtime_r(&now, &parts));
    append(printable(fmt::format("{} {}: {}", time.data(), folder_, message)) + '\n');
  } catch (const std::exception&) {
    // There is nowhere left to report it.
  }
}

// The file is created only at the first message, as many nodes may share one home folder.
void Log::append(const std::string& line) const {
  std::error_code unmade;
  std::filesystem::create_directories(std::filesystem::path(file_).parent_path(), unmade);
  const Descriptor file(::open(file_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  if (!file || ::write(file.get(), line.data(), line.size()) < 0) {
    ::syslog(LOG_USER | LOG_WARNING, "%s", line.c_str());
  }
}

}  // namespace railyard::fuse
