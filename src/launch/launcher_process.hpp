#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/child.hpp"
#include "launch/spec_delivery.hpp"

namespace railyard::launch {

/// One run of a launcher's program for a group of hosts: its process, and what it prints.
class LauncherProcess {
 public:
  /// Both callbacks get the host's index in the group.
  struct Listener {
    std::function<void(std::size_t, EventKind)> on_heartbeat;
    std::function<void(std::size_t, HostReport)> on_report;
  };

  LauncherProcess(LaunchCommand command, const std::vector<std::string>& hosts);

  /// The output pipe, for poll(). Negative once it is closed.
  [[nodiscard]] int descriptor() const { return pipe_.get(); }

  /// Passes the available output to `listener`, without blocking. Returns false once the program
  /// has ended and its output is drained.
  bool listen(const Listener& listener);

  /// Sends SIGTERM on the first call, and SIGKILL on any call after a grace period.
  void terminate();
  /// Whether terminate() was called so long ago that even SIGKILL should have ended the program.
  [[nodiscard]] bool is_stuck() const;

  /// The program's own error output or, if there is none, how it ended.
  [[nodiscard]] std::string error_text() const;

 private:
  void take_line(std::string_view line, const Listener& listener);

  LaunchCommand command_;
  std::map<std::string, std::size_t, std::less<>> host_indexes_;
  Descriptor pipe_;
  std::optional<Child> child_;
  std::string partial_line_;
  std::map<std::size_t, std::string> partial_reports_;
  std::string error_text_;
  std::optional<Instant> terminated_at_;
};

}  // namespace railyard::launch
