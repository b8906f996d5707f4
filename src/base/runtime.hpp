#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "base/units.hpp"

namespace railyard {

/// Time, randomness and waiting. Protocols take them from here, so a simulation can supply its own.
class Runtime {
 public:
  /// A background task. The destructor requests a stop, and waits for the task to end.
  struct Task {
    virtual ~Task() = default;
  };

  virtual ~Runtime() = default;

  [[nodiscard]] virtual Instant now() const = 0;
  /// Nanoseconds since 1970. For people to read; no result depends on it.
  [[nodiscard]] virtual std::int64_t wall_time_ns() const = 0;
  virtual std::uint64_t random() = 0;
  /// Throws ErrorKind::cancelled as soon as a stop is requested.
  virtual void sleep(Duration duration, const std::stop_token& stop) = 0;
  /// Runs `body` in the background, by default on a new thread. An Error that `body` throws ends
  /// the task, and is ignored.
  virtual std::unique_ptr<Task> start(std::function<void(const std::stop_token&)> body);

  /// A unique id of 32 random hexadecimal digits.
  std::string random_id();
  /// A random time between half of `duration` and all of it.
  Duration jitter(Duration duration);
};

/// The real clock and the kernel's random numbers. Thread-safe, and stateless so that a forked
/// child never repeats its parent's numbers.
Runtime& system_runtime();

void throw_if_stopped(const std::stop_token& stop);

}  // namespace railyard
