#pragma once

#include <optional>

#include "base/config.hpp"
#include "container/container.hpp"
#include "io/background.hpp"
#include "store/engine.hpp"

namespace railyard::checkpoint {

/// The location of a job's container, and the settings for connecting to it.
struct Site {
  Config config;
  Notify notify;
  Location container;
};

/// One thread's handle on the engine and on the container, whose store is opened at first use.
class Visit {
 public:
  /// `container_config` and `progress` must outlive the handle.
  explicit Visit(const Site& site, std::stop_token stop = {}, Tally* tally = nullptr)
      : site_(site),
        engine_(site.config, tally != nullptr ? *tally : tally_, std::move(stop), site.notify) {}

  [[nodiscard]] const Site& site() const { return site_; }
  Context& context() { return engine_.context(); }
  Container& container();
  /// Calls `read` to read a version's data. If the data is on an unreachable target, the error is
  /// ErrorKind::unavailable and not ErrorKind::damaged.
  void read(const VersionRecord& version, const std::function<void(Store&)>& read);

 private:
  const Site& site_;
  Tally tally_;
  EngineUse engine_;
  std::unique_ptr<Store> store_;
  std::optional<Container> container_;
};

/// Runs the leader's small requests to the container's log, in order, on a background thread. An
/// unreachable store then delays a job that writes to its cache only once, and briefly.
class Liaison {
 public:
  explicit Liaison(const Site& site) : site_(site), visit_(site, stop_.get_token()) {}
  ~Liaison() { stop_.request_stop(); }

  template <class Errand>
  auto post(Errand errand) {
    return thread_.post([this, errand = std::move(errand)] { return errand(visit_.container()); });
  }

  /// Waits for a request's result. Returns nothing if the request fails or times out. While the
  /// store is thought unreachable, it does not wait.
  template <class T>
  std::optional<T> await(const std::shared_future<T>& answer) {
    if (answer.wait_for(away_ ? 0s : patience) != std::future_status::ready) {
      note_absence("it does not answer");
      return std::nullopt;
    }
    try {
      T value = answer.get();
      away_ = false;
      return value;
    } catch (const Error& error) {
      note_absence(error.what());
      return std::nullopt;
    }
  }

  /// Like post(), but queues nothing and returns nothing if the store is unreachable and an earlier
  /// request is still waiting for it.
  template <class Errand>
  auto try_post(Errand errand) -> std::optional<decltype(post(errand))> {
    if (away_ && last_.valid() && !is_ready(last_)) return std::nullopt;
    if (away_ && last_.valid() && last_.get()) away_ = false;
    auto answer = post(std::move(errand));
    last_ = thread_.post([answer] { return has_succeeded(answer); });
    return answer;
  }

 private:
  static constexpr auto patience = 5s;

  static bool has_succeeded(const auto& answer) {
    try {
      answer.get();
      return true;
    } catch (const Error&) {
      return false;
    }
  }
  void note_absence(std::string_view cause);

  const Site& site_;
  std::stop_source stop_;
  Visit visit_;
  bool away_ = false;
  std::shared_future<bool> last_;
  Background thread_;
};

}  // namespace railyard::checkpoint
