// Finds what holds a transfer back, from where its threads spend their time.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "base/units.hpp"

namespace railyard {

enum class Stage : std::uint8_t {
  other,
  source,       ///< Walking or reading a file system.
  destination,  ///< Writing to one.
  latency,      ///< Waiting for a store's reply.
  links,        ///< Waiting for bytes that are under way.
  cpu,          ///< Only a verdict: a thread may run in any stage.
  budget,       ///< Waiting for memory.
  limit,        ///< Waiting as a limit on bandwidth demands.
  queued,       ///< Waiting for room in a path's congestion window. Never a verdict.
};

/// As the log has it, and as a sentence has it.
std::string_view name_of(Stage verdict);
std::string_view describe(Stage verdict);

/// The time that some threads have spent in each stage. Thread-safe.
class StageTimes {
 public:
  /// For one thread that does everything in turn.
  [[nodiscard]] Stage longest() const;
  /// For workers that have run side by side for `elapsed`.
  [[nodiscard]] Stage bottleneck(Duration elapsed) const;

 private:
  friend class StageClock;
  using Durations = std::array<Duration, static_cast<std::size_t>(Stage::queued) + 1>;

  mutable std::mutex mutex_;
  Durations spent_{};
  Duration runnable_{};  ///< Running, or waiting for a CPU.
};

/// Times the stages of the thread that makes it, and adds them up when it is destroyed. A clock
/// that the thread had before runs on meanwhile, in the stage that it was in.
class StageClock {
 public:
  /// With null it does nothing.
  explicit StageClock(StageTimes* times);
  StageClock(const StageClock&) = delete;
  ~StageClock();

  static bool is_running();

 private:
  friend class StageScope;
  void enter(Stage stage);

  StageTimes* times_;
  StageClock* outer_ = nullptr;
  StageTimes::Durations spent_{};
  Stage stage_ = Stage::other;
  Instant since_;
  Duration runnable_before_{};
};

/// Puts this thread in a stage, but for the time in scopes within. It costs nearly nothing if the
/// thread has no clock.
class StageScope {
 public:
  explicit StageScope(Stage stage);
  StageScope(const StageScope&) = delete;
  ~StageScope();

  /// For a scope whose stage is known only at its end.
  void turns_out(Stage stage) const;

 private:
  StageClock* clock_;
  Stage outer_ = Stage::other;
};

}  // namespace railyard
