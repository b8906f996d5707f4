#include "launch/remote_launcher.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "railyard/error.hpp"

namespace railyard::launch {
namespace {

constexpr int step_ms = 50;
// Keeps a list of ranks on a command line under 32 KiB.
constexpr std::size_t max_group_size = 4096;
// A failed relay's hosts are split among this many new relays, so that many dead ones cost few
// rounds.
constexpr std::size_t relays_in_place_of_one = 4;

std::size_t affordable_runs() {
  constexpr long own_descriptors = 32;
  return std::clamp(::sysconf(_SC_OPEN_MAX) - own_descriptors, 4L, 256L);
}

}  // namespace

RemoteLauncher::RemoteLauncher(LaunchSpec spec, Launcher launcher, Listener listener)
    : spec_(std::move(spec)),
      launcher_(std::move(launcher)),
      listener_(std::move(listener)),
      open_hosts_(spec_.hosts.size()),
      max_runs_(affordable_runs()),
      now_(std::chrono::steady_clock::now()),
      begun_(now_) {
  for (std::string& name : std::exchange(spec_.hosts, {})) hosts_.push_back({std::move(name)});
  Group all(hosts_.size());
  std::iota(all.begin(), all.end(), 0);
  if (launcher_.fanout == Fanout::all) {
    queue_in_groups(all, divide_up(all.size(), max_group_size));
  } else {
    const bool relayed = launcher_.fanout == Fanout::relay && all.size() > max_runs_;
    queue_in_groups(all, relayed ? max_runs_ / 2 : all.size());
  }
}

// Neighbouring hosts tend to fail together. Relay groups are interleaved, so that a failed relay's
// replacements are not its neighbours. Other groups are contiguous: one bad host stops a whole
// group, so the bad hosts should be in few groups.
void RemoteLauncher::queue_in_groups(const Group& hosts, std::size_t max_groups) {
  std::vector<Group> groups(std::min(max_groups, hosts.size()));
  for (std::size_t at = 0; at < hosts.size(); ++at) {
    const bool relayed = launcher_.fanout == Fanout::relay;
    groups[relayed ? at % groups.size() : at * groups.size() / hosts.size()].push_back(hosts[at]);
    hosts_[hosts[at]].run = nullptr;
    hosts_[hosts[at]].answered = false;
  }
  queue_.insert(queue_.end(), groups.begin(), groups.end());
}

void RemoteLauncher::step() {
  start_queued();
  std::vector<pollfd> pipes;
  for (const Run& run : runs_) pipes.push_back({.fd = run.process.descriptor(), .events = POLLIN});
  ::poll(pipes.data(), pipes.size(), step_ms);

  now_ = std::chrono::steady_clock::now();
  for (auto run = runs_.begin(); run != runs_.end();) {
    const bool ended = !listen(*run) || run->process.is_stuck();
    check_run(*run, ended);
    run = ended ? runs_.erase(run) : std::next(run);
  }
}

void RemoteLauncher::start_queued() {
  // A launcher that reaches nobody is not tried on every host of a long list.
  const bool hopeless = !any_answered_ && now_ > begun_ + spec_.silence_timeout() &&
                        (any_hung_ || launcher_.fanout == Fanout::all);
  while (!queue_.empty() && runs_.size() < max_runs_) {
    Group& group = queue_.front();
    std::erase_if(group,
                  [&](std::size_t at) { return hosts_[at].reported || hosts_[at].answered; });
    if (hopeless) {
      const std::string cause = fmt::format("no host answered. {}", last_error_text_);
      for (const std::size_t at : group) give_up(hosts_[at], HostState::unreachable, cause);
    } else if (!group.empty()) {
      try {
        start(group);
      } catch (const Error& error) {
        if (runs_.empty() || error.kind() == ErrorKind::invalid) throw;
        return;  // Out of processes: try again when a run has ended.
      }
    }
    queue_.pop_front();
  }
}

void RemoteLauncher::start(const Group& group) {
  LaunchSpec spec = spec_;
  for (const std::size_t at : group) spec.hosts.push_back(hosts_[at].name);
  now_ = std::chrono::steady_clock::now();
  const Run& run = runs_.emplace_back(group, launcher_.make_command(spec), spec.hosts, now_);
  for (const std::size_t at : group) {
    hosts_[at].run = &run;
    hosts_[at].heard = now_;
  }
}

bool RemoteLauncher::listen(Run& run) {
  const auto on_heartbeat = [&](std::size_t index, EventKind kind) {
    note_heartbeat(run, hosts_[run.group[index]], kind);
  };
  const auto on_report = [&](std::size_t index, HostReport report) {
    Host& host = hosts_[run.group[index]];
    run.heard = now_;
    if (host.run == &run || report.succeeded()) finish_host(host, std::move(report));
  };
  return run.process.listen({on_heartbeat, on_report});
}

void RemoteLauncher::note_heartbeat(Run& run, Host& host, EventKind kind) {
  run.heard = now_;
  any_answered_ = true;
  if (host.reported) return;
  if (!std::exchange(host.answered, true)) {
    host.run = &run;
    host.busy = run.last_new_answer = now_;
  }
  if (host.run != &run) return;
  host.heard = now_;
  if (kind == EventKind::busy) host.busy = now_;
  if (listener_.on_heartbeat) listener_.on_heartbeat(host.name, kind);
}

void RemoteLauncher::check_run(Run& run, bool ended) {
  Group stranded;
  bool needed = false;
  for (const std::size_t at : run.group) {
    if (hosts_[at].run != &run) continue;
    needed = true;
    if (check_host(run, at, ended)) stranded.push_back(at);
  }
  queue_in_groups(stranded,
                  launcher_.fanout == Fanout::relay ? relays_in_place_of_one : max_runs_ / 2);

  // A program whose agents have all reported gets a moment to exit cleanly by itself.
  if (needed) {
    run.unneeded_since.reset();
  } else if (!run.unneeded_since) {
    run.unneeded_since = now_;
  } else if (now_ > *run.unneeded_since + 1s) {
    run.process.terminate();
  }
}

bool RemoteLauncher::check_host(const Run& run, std::size_t index, bool ended) {
  Host& host = hosts_[index];
  const Duration timeout = spec_.silence_timeout();
  const bool stalled = now_ > run.last_new_answer + std::max<Duration>(spec_.wait / 3, 3s);
  // A relay that still sends events watches its own hosts for silence.
  const bool relayed = launcher_.fanout == Fanout::relay && index != run.group.front();
  if (ended) last_error_text_ = run.process.error_text();

  if (relayed) {
    if (ended || (run.heard ? now_ > *run.heard + timeout : stalled)) return true;
  } else if (launcher_.fanout == Fanout::all && run.group.size() > 1) {
    if (ended || !host.answered) return ended || stalled;
  } else if (ended) {
    // Concurrent mpiexec processes can make each other fail at start, so a host gets a second try.
    if (launcher_.fanout == Fanout::all && !std::exchange(host.had_second_try, true)) return true;
    give_up(host, host.answered ? HostState::lost : HostState::unreachable, last_error_text_);
    return false;
  }

  if (!relayed && now_ > host.heard + timeout) {
    any_hung_ = true;
    give_up(host, HostState::hung, fmt::format("no answer for {:g} s", to_seconds(timeout)));
  } else if (host.answered && any_ended_ && host.heard > host.busy + timeout) {
    give_up(host, HostState::hung,
            fmt::format("its worker has not run for {:g} s", to_seconds(timeout)));
  }
  return false;
}

void RemoteLauncher::stop() {
  queue_.clear();
  for (Host& host : hosts_) {
    give_up(host, host.answered ? HostState::stopped : HostState::unreachable,
            host.answered ? "it had not finished" : "it had not answered yet");
  }
  for (Run& run : runs_) run.process.terminate();
}

void RemoteLauncher::give_up(Host& host, HostState state, std::string cause) {
  finish_host(host, {.state = state, .messages = {std::move(cause)}});
}

void RemoteLauncher::finish_host(Host& host, HostReport report) {
  if (std::exchange(host.reported, true)) return;
  host.run = nullptr;
  --open_hosts_;
  any_ended_ = any_ended_ || report.state == HostState::ended;
  report.host = host.name;
  listener_.on_report(std::move(report));
}

}  // namespace railyard::launch
