#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launch/launcher_process.hpp"
#include "launch/launchers.hpp"

namespace railyard::launch {

/// Starts an agent on each host of a LaunchSpec, and collects a report from each. Not thread-safe.
///
/// 1. The hosts are split into groups, and each group gets one LauncherProcess. So a few processes
///    start many hosts at nearly the same time.
/// 2. If a process ends or stalls, its hosts are split into smaller groups, until each bad host
///    fails alone. A host may thus get two workers; the first report counts.
/// 3. A host that is silent for LaunchSpec::silence_timeout() counts as hung. Once any worker has
///    ended, so does a host whose worker has used no CPU time for as long.
class RemoteLauncher {
 public:
  struct Listener {
    std::function<void(const std::string& host, EventKind)> on_heartbeat;
    /// Called once for each host.
    std::function<void(HostReport)> on_report;
  };

  RemoteLauncher(LaunchSpec spec, Launcher launcher, Listener listener);

  /// Starts queued groups, waits briefly for events, and handles them and any timeouts. Call it
  /// until is_done(). Throws if the launcher's program cannot start.
  void step();
  /// Every host has its report, and the programs have ended.
  [[nodiscard]] bool is_done() const { return open_hosts_ == 0 && runs_.empty(); }
  /// Reports every unfinished host as stopped or unreachable. Further step() calls end the
  /// programs.
  void stop();

 private:
  using Group = std::vector<std::size_t>;
  struct Run;

  struct Host {
    std::string name;
    const Run* run = nullptr;  ///< Null while it is queued, and once it has its report.
    bool answered = false;
    bool reported = false;
    bool had_second_try = false;
    Instant heard;
    Instant busy;
  };

  struct Run {
    Run(Group hosts, LaunchCommand command, const std::vector<std::string>& names, Instant now)
        : group(std::move(hosts)), process(std::move(command), names), last_new_answer(now) {}

    Group group;
    LauncherProcess process;
    std::optional<Instant> heard;
    /// When a host last sent its first event, or else when the run began.
    Instant last_new_answer;
    std::optional<Instant> unneeded_since;
  };

  void queue_in_groups(const Group& hosts, std::size_t max_groups);
  void start_queued();
  void start(const Group& group);
  bool listen(Run& run);
  void note_heartbeat(Run& run, Host& host, EventKind kind);
  void check_run(Run& run, bool ended);
  /// Returns whether the host must be launched again.
  bool check_host(const Run& run, std::size_t index, bool ended);
  void give_up(Host& host, HostState state, std::string cause);
  void finish_host(Host& host, HostReport report);

  LaunchSpec spec_;
  Launcher launcher_;
  Listener listener_;
  std::vector<Host> hosts_;
  std::size_t open_hosts_;
  std::size_t max_runs_;
  std::deque<Group> queue_;
  std::list<Run> runs_;
  Instant now_;
  Instant begun_;
  bool any_answered_ = false;
  bool any_hung_ = false;
  bool any_ended_ = false;
  std::string last_error_text_;
};

}  // namespace railyard::launch
