#include "launch/supervisor.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>
#include <utility>

#include "base/error.hpp"

namespace railyard::launch {
namespace {

constexpr Duration poll_interval = 50ms;
// So a hung job is stopped at most a quarter later than the watchdog's time.
constexpr int checks_per_watchdog = 4;

Instant now() { return std::chrono::steady_clock::now(); }

bool has_passed(std::optional<Instant> time) { return time && now() >= *time; }

// A launcher needs time to end its ranks, and may outlive the script that started it. Two runs of
// one job must never overlap, so this waits for the whole process group.
void end_process_group(Child& leader, Duration grace_period) {
  const auto signal = [&](int number) {
    leader.has_ended();
    return ::kill(-leader.pid(), number) == 0;
  };
  const Instant limit = now() + grace_period;
  for (bool is_alive = signal(SIGTERM); is_alive; is_alive = signal(0)) {
    if (now() >= limit) {
      signal(SIGKILL);
      return;
    }
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace

Supervisor::Supervisor(JobSpec job, const SupervisorOptions& options, Site site)
    : job_(std::move(job)), options_(options), site_(std::move(site)), live_(job_.hosts) {}

void Supervisor::run() {
  for (;;) {
    if (site_.is_cancelled()) fail(ErrorKind::cancelled, "the job was stopped by a signal");
    if (has_passed(options_.last_start))
      fail(ErrorKind::unavailable, "{}; submit it again", with_last_failure("is out of time"));
    const bool is_cached = check_all_hosts();
    if (check_container() || is_cached) tries_without_progress_ = 0;
    require_reason_to_start();
    choose_hosts();
    if (has_started()) {
      site_.notify(fmt::format("the job {}; starting it again on {} of {} nodes", last_failure_,
                               chosen_.size(), job_.hosts.size()));
    }
    const std::optional<std::string> failure = run_once();
    if (!failure) return;
    last_failure_ = *failure;
  }
}

bool Supervisor::note_checkpoints(const std::vector<HostCheck>& checks) {
  const std::uint64_t before = newest_checkpoint_;
  for (const HostCheck& check : checks)
    newest_checkpoint_ = std::max(newest_checkpoint_, check.newest_checkpoint);
  return newest_checkpoint_ > before;
}

bool Supervisor::check_all_hosts() {
  const std::vector<HostCheck> checks = site_.check_hosts(job_.hosts);
  const std::set<std::string> were_live(live_.begin(), live_.end());
  live_.clear();
  for (const HostCheck& check : checks) {
    if (check.fault.empty()) {
      live_.push_back(check.host);
    } else if (were_live.contains(check.host)) {
      site_.notify(fmt::format("{} is down: {}", check.host, check.fault));
    }
  }
  // The newest checkpoint may have died with a node, and the next then gets the same number.
  const std::uint64_t before = std::exchange(newest_checkpoint_, 0);
  note_checkpoints(checks);
  return newest_checkpoint_ > before;
}

bool Supervisor::check_container() {
  const std::uint64_t before = container_.newest_version;
  container_ = site_.check_container().value_or(container_);
  return container_.newest_version > before;
}

std::string Supervisor::with_last_failure(const std::string& reason) const {
  return has_started() ? fmt::format("the job {}, and {}", last_failure_, reason)
                       : fmt::format("the job was not started, as it {}", reason);
}

void Supervisor::require_reason_to_start() const {
  if (container_.is_halted) {
    fail(ErrorKind::cancelled, "{}; railyard halt --clear lets it run again",
         with_last_failure("is halted on request"));
  }
  if (tries_without_progress_ >= options_.max_tries) {
    fail(ErrorKind::failed, "{}; see its own messages, or raise --tries",
         with_last_failure(fmt::format("has made no checkpoint in {} {}", options_.max_tries,
                                       options_.max_tries == 1 ? "try" : "tries")));
  }
  if (live_.size() < options_.min_nodes) {
    fail(ErrorKind::unavailable, "{}; submit it again, with more --spares",
         with_last_failure(fmt::format("has {} of the {} nodes that it needs", live_.size(),
                                       options_.min_nodes)));
  }
}

void Supervisor::choose_hosts() {
  const std::set<std::string> live(live_.begin(), live_.end());
  const std::set<std::string> used(chosen_.begin(), chosen_.end());
  std::vector<std::string> spares(live_.rbegin(), live_.rend());
  std::erase_if(spares, [&](const std::string& host) { return used.contains(host); });
  chosen_.resize(options_.nodes);
  for (std::string& host : chosen_) {
    if (live.contains(host) || spares.empty()) continue;
    host = spares.back();
    spares.pop_back();
  }
  std::erase_if(chosen_, [&](const std::string& host) { return !live.contains(host); });
}

std::optional<std::string> Supervisor::run_once() {
  const LaunchCommand command = make_job_command(job_, chosen_);
  Child process(command.words, command.environment,
                {.input = STDIN_FILENO,
                 .output = STDOUT_FILENO,
                 .errors = STDERR_FILENO,
                 .own_session = true},
                command.words.front());
  ++starts_;
  ++tries_without_progress_;
  std::optional<std::string> failure;
  try {
    failure = watch(process);
  } catch (const Error&) {
    end_process_group(process, options_.grace_period);
    throw;
  }
  if (failure) end_process_group(process, options_.grace_period);
  return failure;
}

std::optional<std::string> Supervisor::watch(Child& process) {
  Instant progressed = now();
  Instant checked = progressed;
  while (!process.has_ended()) {
    if (site_.is_cancelled() || has_passed(options_.deadline)) return "was stopped";
    std::this_thread::sleep_for(poll_interval);
    if (!options_.watchdog || now() < checked + *options_.watchdog / checks_per_watchdog) continue;
    // Every host has each checkpoint, so one is enough to ask, until that one says the job is hung.
    const bool is_overdue = now() >= progressed + *options_.watchdog;
    const auto checks = site_.check_hosts(is_overdue ? chosen_ : std::vector{chosen_.front()});
    const bool is_cached = note_checkpoints(checks);
    const bool is_stored = check_container();
    checked = now();
    if (is_cached || is_stored) {
      progressed = checked;
      tries_without_progress_ = 0;
    } else if (is_overdue && !process.has_ended()) {
      return fmt::format("made no checkpoint for {:.0f} s", to_seconds(checked - progressed));
    }
  }
  if (process.exit_code() == 0) return std::nullopt;
  return fmt::format("ended with {}", process.ending());
}

}  // namespace railyard::launch
