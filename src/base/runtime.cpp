#include "base/runtime.hpp"

#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace railyard {
namespace {

class SystemRuntime final : public Runtime {
 public:
  [[nodiscard]] Instant now() const override { return std::chrono::steady_clock::now(); }

  [[nodiscard]] std::int64_t wall_time_ns() const override {
    return Duration(std::chrono::system_clock::now().time_since_epoch()).count();
  }

  std::uint64_t random() override {
    std::uint64_t value = 0;
    if (::getentropy(&value, sizeof value) != 0) fail_errno(errno, "read", "random bytes");
    return value;
  }

  void sleep(Duration duration, const std::stop_token& stop) override {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
    throw_if_stopped(stop);
  }
};

}  // namespace

std::unique_ptr<Runtime::Task> Runtime::start(std::function<void(const std::stop_token&)> body) {
  struct ThreadTask final : Task {
    std::jthread thread;
  };
  auto task = std::make_unique<ThreadTask>();
  try {
    task->thread = start_thread([body = std::move(body)](const std::stop_token& stop) {
      try {
        body(stop);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      }
    });
  } catch (const std::system_error& error) {
    fail(ErrorKind::failed, "cannot start a thread: {}; raise the limit (ulimit -u)", error.what());
  }
  return task;
}

std::string Runtime::random_id() {
  const std::uint64_t high = random();
  return fmt::format("{:016x}{:016x}", high, random());
}

Duration Runtime::jitter(Duration duration) {
  const auto half = static_cast<std::uint64_t>(duration.count() / 2);
  return Duration(half + random() % (half + 1));
}

Runtime& system_runtime() {
  // Never destroyed: the engine's threads may still run while the process exits.
  static auto* const runtime = new SystemRuntime;
  return *runtime;
}

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) fail_cancelled();
}

}  // namespace railyard
