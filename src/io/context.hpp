#pragma once

#include <functional>
#include <mutex>
#include <stop_token>
#include <string_view>
#include <utility>

#include "base/logger.hpp"
#include "base/progress_counters.hpp"
#include "base/runtime.hpp"
#include "io/buffer_pool.hpp"

namespace railyard {

/// A stop token that one thread may swap while others read it.
class Stop {
 public:
  Stop(std::stop_token token = {}) : token_(std::move(token)) {}  // NOLINT(*-explicit-*)
  Stop(const Stop& other) : token_(other.token()) {}
  Stop& operator=(const Stop& other) {
    if (this != &other) exchange(other.token());
    return *this;
  }

  [[nodiscard]] std::stop_token token() const {
    const std::lock_guard lock(mutex_);
    return token_;
  }
  operator std::stop_token() const { return token(); }  // NOLINT(*-explicit-*)

  std::stop_token exchange(std::stop_token token) {
    const std::lock_guard lock(mutex_);
    return std::exchange(token_, std::move(token));
  }

 private:
  mutable std::mutex mutex_;
  std::stop_token token_;
};

/// What every layer needs while it works on one call.
struct Context {
  Runtime& runtime;
  BufferPool& buffers;
  ProgressCounters& counters;
  Stop stop;
  Notify notify = [](std::string_view) {};
  const Logger& log = Logger::none();
};

/// Gives a context a stop token of its own until the scope ends. The work under the context can
/// then be stopped without stopping the whole call, which may still have to clean up. Scopes nest,
/// on one thread.
class StopScope {
 public:
  explicit StopScope(Context& context)
      : context_(context),
        outer_(context.stop.exchange(source_.get_token())),
        forward_(outer_, [this] { stop(); }) {}
  ~StopScope() { context_.stop.exchange(outer_); }

  void stop() { source_.request_stop(); }

 private:
  Context& context_;
  std::stop_source source_;
  std::stop_token outer_;
  std::stop_callback<std::function<void()>> forward_;
};

}  // namespace railyard
