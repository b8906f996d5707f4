#include "launch/supervisor.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::launch {
namespace {

constexpr Duration poll_interval = 50ms;
// So a hung job is stopped at most a quarter later than the watchdog's time.
constexpr int checks_per_watchdog = 4;

Instant now() { return std::chrono::steady_clock::now(); }

bool has_passed(std::optional<Instant> time) { return time && now() >= *time; }

// Returns whether the session has a process. A process group would not do, as Open MPI's ranks and
// timeout(1) make their own.
bool signal_session(Child& leader, int number) {
  leader.has_ended();
  bool has_any = false;
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", no_proc)) {
    const auto pid =
        static_cast<pid_t>(parse_unsigned(entry.path().filename().native()).value_or(0));
    if (pid != 0 && ::getsid(pid) == leader.pid()) has_any |= ::kill(pid, number) == 0;
  }
  return has_any;
}

// A launcher needs time to end its ranks, and may outlive the script that started it. Two runs of
// one job must never overlap, so this waits for all of them.
void end_session(Child& leader, Duration grace_period) {
  for (const int number : {SIGTERM, SIGKILL}) {
    const Instant limit = now() + grace_period;
    if (!signal_session(leader, number)) return;
    while (now() < limit && signal_session(leader, number == SIGKILL ? SIGKILL : 0))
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
    if (check_container() || is_cached) note_progress();
    require_reason_to_start();
    choose_hosts();
    if (has_started()) {
      site_.logger.notice(fmt::format("the job {}; starting it again on {} of {} nodes",
                                      last_failure_, chosen_.size(), job_.hosts.size()));
    }
    const std::optional<std::string> failure = run_once();
    if (!failure) break;
    last_failure_ = *failure;
  }
  // A spare may have died unseen, and must not be waited for.
  if (site_.is_cancelled() || has_passed(options_.last_start)) return;
  check_all_hosts();
  check_container();
}

void Supervisor::note_progress() {
  tries_without_progress_ = 0;
  // The user's purge was for the first start. Another would throw the job's own work away.
  if (has_started()) job_.environment["SCR_CACHE_PURGE"] = "0";
}

bool Supervisor::note_checkpoints(const std::vector<HostCheck>& checks) {
  const std::size_t before = checkpoints_.size();
  for (const HostCheck& check : checks)
    checkpoints_.insert(check.checkpoints.begin(), check.checkpoints.end());
  return checkpoints_.size() > before;
}

bool Supervisor::check_all_hosts() {
  const std::vector<HostCheck> checks = site_.check_hosts(job_.hosts);
  const std::set<std::string> were_live(live_.begin(), live_.end());
  live_.clear();
  reachable_.clear();
  for (const HostCheck& check : checks) {
    if (check.has_answered) reachable_.push_back(check.host);
    if (check.fault.empty()) {
      live_.push_back(check.host);
      if (!were_live.contains(check.host))
        site_.logger.record({"health", check.host + " is healthy again", check.host});
    } else if (were_live.contains(check.host)) {
      site_.logger.record({.kind = "health",
                           .message = fmt::format("{} is down: {}", check.host, check.fault),
                           .name = check.host,
                           .details = {{"error", check.fault}}},
                          LogLevel::notices);
    }
  }
  return note_checkpoints(checks);
}

bool Supervisor::check_container() {
  const std::uint64_t before = container_.newest_checkpoint;
  container_ = site_.check_container().value_or(container_);
  return container_.newest_checkpoint > before;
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
    end_session(process, options_.grace_period);
    throw;
  }
  if (failure) end_session(process, options_.grace_period);
  return failure;
}

std::optional<std::string> Supervisor::watch(Child& process) {
  Instant progressed = now();
  Instant checked = progressed;
  while (!process.has_ended()) {
    if (site_.is_cancelled() || has_passed(options_.deadline)) return "was stopped";
    if (const int number = site_.take_signal()) ::kill(process.pid(), number);
    std::this_thread::sleep_for(poll_interval);
    if (!options_.watchdog || now() < checked + *options_.watchdog / checks_per_watchdog) continue;
    // Every host has each checkpoint, so one is enough to ask, until that one says the job is hung.
    const bool is_overdue = now() >= progressed + *options_.watchdog;
    const auto checks = site_.check_hosts(is_overdue ? job_.hosts : std::vector{chosen_.front()});
    const bool is_cached = note_checkpoints(checks);
    const bool is_stored = check_container();
    checked = now();
    if (is_cached || is_stored) {
      progressed = checked;
      note_progress();
    } else if (is_overdue && std::ranges::none_of(checks, &HostCheck::has_answered)) {
      // The launcher is down. That says nothing of the job, which could not be started again.
      site_.logger.notice(fmt::format("no node answers, so the watchdog leaves the job running: {}",
                                      checks.front().fault));
      progressed = checked;
    } else if (is_overdue && !process.has_ended()) {
      return fmt::format("made no checkpoint for {:.0f} s", to_seconds(checked - progressed));
    }
  }
  if (process.exit_code() == 0) return std::nullopt;
  return fmt::format("ended with {}", process.ending());
}

}  // namespace railyard::launch
