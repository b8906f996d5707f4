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
  /// Work beside the caller's. Destroying it asks it to stop, and waits.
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
  /// By default, on a thread. An Error that leaves the body just ends it.
  virtual std::unique_ptr<Task> start(std::function<void(const std::stop_token&)> body);

  /// 32 hexadecimal digits that nobody else has.
  std::string random_id();
  /// Between half of the duration and all of it.
  Duration jitter(Duration duration);
};

/// Thread-safe, and stateless so that a forked child never repeats its parent's numbers.
Runtime& system_runtime();

void throw_if_stopped(const std::stop_token& stop);

}  // namespace railyard
