#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/child.hpp"
#include "base/logger.hpp"
#include "base/units.hpp"
#include "launch/job_command.hpp"

namespace railyard::launch {

struct SupervisorOptions {
  std::size_t nodes = 1;             ///< The job's other hosts are spares.
  std::size_t min_nodes = 1;         ///< With fewer live hosts, the job is not started.
  std::uint64_t max_tries = 3;       ///< In a row, with no new checkpoint.
  std::optional<Duration> watchdog;  ///< A job that makes no checkpoint for so long is hung.
  std::optional<Instant> last_start;
  std::optional<Instant> deadline;  ///< When a job that still runs is stopped.
  Duration grace_period{};          ///< Between SIGTERM and SIGKILL.
};

struct HostCheck {
  std::string host;
  std::string fault;  ///< Empty if the host can run the job.
  bool has_answered = false;
  std::vector<std::string> checkpoints;  ///< The ids of those in its caches.
};

struct ContainerCheck {
  std::uint64_t newest_checkpoint = 0;  ///< Its sequence.
  bool is_halted = false;
};

/// Keeps a job running in its allocation. Not thread-safe.
///
/// 1. Check every host. A spare takes the place of each one that is dead, so that the other hosts
///    keep their ranks.
/// 2. Start the job, unless it is halted or out of time.
/// 3. Wait until it ends. Stop it at the deadline, at a stop signal, or if it is hung.
/// 4. Unless it has succeeded, go back to 1. A try that leaves a new checkpoint, in a cache or
///    in the container, resets the count of tries.
class Supervisor {
 public:
  struct Site {
    /// May throw ErrorKind::cancelled.
    std::function<std::vector<HostCheck>(const std::vector<std::string>&)> check_hosts;
    /// Gives nothing if the container does not answer.
    std::function<std::optional<ContainerCheck>()> check_container;
    std::function<bool()> is_cancelled;
    /// A signal that has come for the job, or 0.
    std::function<int()> take_signal;
    const Logger& logger;
  };

  Supervisor(JobSpec job, const SupervisorOptions& options, Site site);

  /// Returns once the job has succeeded, or throws why it is not started again. In both cases the
  /// job has ended.
  void run();

  [[nodiscard]] bool has_started() const { return starts_ > 0; }
  [[nodiscard]] bool has_seen_checkpoint() const {
    return !checkpoints_.empty() || container_.newest_checkpoint > 0;
  }
  /// The hosts that answered their last check, even if only to say that a cache is read-only.
  [[nodiscard]] const std::vector<std::string>& reachable_hosts() const { return reachable_; }

 private:
  /// Each returns whether it has found a checkpoint that is new.
  bool check_all_hosts();
  bool check_container();
  bool note_checkpoints(const std::vector<HostCheck>& checks);

  void note_progress();
  void require_reason_to_start() const;
  void choose_hosts();
  /// Returns what became of the job, or nothing if it has succeeded.
  std::optional<std::string> run_once();
  std::optional<std::string> watch(Child& process);
  [[nodiscard]] std::string with_last_failure(const std::string& reason) const;

  JobSpec job_;
  SupervisorOptions options_;
  Site site_;
  std::vector<std::string> live_;
  std::vector<std::string> chosen_;
  std::vector<std::string> reachable_;
  std::set<std::string> checkpoints_;
  ContainerCheck container_;
  std::uint64_t starts_ = 0;
  std::uint64_t tries_without_progress_ = 0;
  std::string last_failure_;
};

}  // namespace railyard::launch
