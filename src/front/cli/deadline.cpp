#include "deadline.hpp"

#include <unistd.h>

#include <condition_variable>
#include <mutex>

#include "console.hpp"

namespace railyard::cli {
namespace {

constexpr Duration cancel_grace_period = 3s;

bool sleep_unless_stopped(Instant time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

std::jthread watch_deadline(Instant time, const Monitor& monitor, const Error& error) {
  return std::jthread([=](const std::stop_token& stop) {
    if (!sleep_unless_stopped(time, stop)) return;
    monitor.cancel();
    if (!sleep_unless_stopped(time + cancel_grace_period, stop)) return;
    console::say(error.what());
    ::_exit(static_cast<int>(error.kind()));
  });
}

}  // namespace railyard::cli
