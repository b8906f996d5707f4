#pragma once

#include <optional>

#include "checkpoint/restart.hpp"

namespace railyard::checkpoint {

/// Records a job's events. Only the leader does, as they are the same for all ranks. For the
/// application's thread.
class JobLog {
 public:
  JobLog(const Context& context, bool is_leader, const std::string& container);

  /// The application is held up from now on.
  void begin_stall() { stalled_since_ = context_.runtime.now(); }
  /// Records why it has been, and begins the next stall. `dataset` may be empty.
  void end_stall(std::string_view dataset, std::string_view cause);
  /// The same, with a notice if it was long: an application expects no such wait.
  void end_unexpected_stall(std::string_view dataset, std::string_view cause);

  /// Only the first call before an end_restart() counts.
  void begin_restart();
  void end_restart(const Restart::Offer& offer);

  void end_job();

 private:
  void record_stall(std::string_view dataset, std::string_view cause, Duration notice_after);

  const Context& context_;
  const Logger& log_;
  std::string container_;
  Instant began_;
  Instant stalled_since_;
  std::optional<Instant> restart_began_;
};

}  // namespace railyard::checkpoint
