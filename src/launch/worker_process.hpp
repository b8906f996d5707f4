#pragma once

#include <string>
#include <vector>

#include "base/child.hpp"
#include "launch/spec_delivery.hpp"

namespace railyard::launch {

/// One of Railyard's own programs, run for its output and its messages. It has its own session, and
/// writes to files rather than pipes, so a daemon that it leaves behind blocks nobody.
class WorkerProcess {
 public:
  WorkerProcess(const std::vector<std::string>& words, const Environment& environment)
      : child_(words, environment,
               {.output = output_.get(), .errors = errors_.get(), .own_session = true},
               words.front()) {}

  Child& child() { return child_; }

  /// The end of its standard output.
  [[nodiscard]] std::string output() const;
  /// The lines in the last `max_bytes` of its standard error, without their "railyard: ".
  [[nodiscard]] std::vector<std::string> messages(std::size_t max_bytes) const;

  /// Says whether it has used CPU time since the last call.
  EventKind heartbeat_kind();
  /// Call once it has ended.
  [[nodiscard]] HostReport report(const std::string& sender) const;

 private:
  Descriptor output_ = memory_file();
  Descriptor errors_ = memory_file();
  Child child_;
  Duration cpu_time_{-1};
};

}  // namespace railyard::launch
