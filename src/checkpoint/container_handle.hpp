#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "base/config.hpp"
#include "container/container.hpp"
#include "io/task_group.hpp"
#include "store/engine.hpp"

namespace railyard::checkpoint {

/// The location of a job's container, and the settings for connecting to it.
struct ContainerConfig {
  Config config;
  Notify notify;
  Location container;
};

/// One thread's handle on the engine and on the container, whose store is opened at first use.
class ContainerHandle {
 public:
  /// `container_config` and `progress` must outlive the handle.
  explicit ContainerHandle(const ContainerConfig& container_config, std::stop_token stop = {},
                           ProgressCounters* progress = nullptr)
      : container_config_(container_config),
        engine_(container_config.config, progress != nullptr ? *progress : own_progress_,
                std::move(stop), container_config.notify) {}

  [[nodiscard]] const ContainerConfig& container_config() const { return container_config_; }
  Context& context() { return engine_.context(); }
  Container& container();
  /// Calls `read` to read a version's data. If the data is on an unreachable target, the error is
  /// ErrorKind::unavailable and not ErrorKind::damaged.
  void read(const VersionRecord& version, const std::function<void(Store&)>& read);

 private:
  const ContainerConfig& container_config_;
  ProgressCounters own_progress_;
  EngineHandle engine_;
  std::unique_ptr<Store> store_;
  std::optional<Container> container_;
};

/// Runs the leader's small requests to the container's log, in order, on a background thread. An
/// unreachable store then delays a job that writes to its cache only once, and briefly.
/// Thread-safe.
class AsyncLogClient {
 public:
  explicit AsyncLogClient(const ContainerConfig& container_config)
      : container_config_(container_config), handle_(container_config, stop_.get_token()) {}
  ~AsyncLogClient() { stop_.request_stop(); }

  template <class Function>
  auto post(Function request) {
    return thread_.post(
        [this, request = std::move(request)] { return request(handle_.container()); });
  }

  /// Waits for a request's result. Returns nothing if the request fails or times out. While the
  /// store is thought unreachable, it does not wait.
  template <class T>
  std::optional<T> await(const std::shared_future<T>& answer) {
    if (answer.wait_for(is_unreachable_ ? 0s : timeout) != std::future_status::ready) {
      mark_unreachable("it does not answer");
      return std::nullopt;
    }
    try {
      T value = answer.get();
      is_unreachable_ = false;
      return value;
    } catch (const Error& error) {
      mark_unreachable(error.what());
      return std::nullopt;
    }
  }

  /// Like post(), but queues nothing and returns nothing if the store is unreachable and an earlier
  /// request is still waiting for it.
  template <class Function>
  auto try_post(Function request) -> std::optional<decltype(post(request))> {
    const std::lock_guard lock(mutex_);
    if (is_unreachable_ && last_.valid() && !is_ready(last_)) return std::nullopt;
    if (is_unreachable_ && last_.valid() && last_.get()) is_unreachable_ = false;
    auto answer = post(std::move(request));
    last_ = thread_.post([answer] { return has_succeeded(answer); });
    return answer;
  }

  /// Calls try_post(), and then await().
  template <class Function>
  auto ask(Function request) {
    const auto answer = try_post(std::move(request));
    return answer ? await(*answer) : std::nullopt;
  }

 private:
  static constexpr auto timeout = 5s;

  static bool has_succeeded(const auto& answer) {
    try {
      answer.get();
      return true;
    } catch (const Error&) {
      return false;
    }
  }
  void mark_unreachable(std::string_view cause);

  const ContainerConfig& container_config_;
  std::stop_source stop_;
  ContainerHandle handle_;
  std::atomic<bool> is_unreachable_ = false;
  std::mutex mutex_;  ///< Guards `last_`.
  std::shared_future<bool> last_;
  TaskGroup thread_;
};

}  // namespace railyard::checkpoint
