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
constexpr std::size_t largest_group = 4096;
// A failed relay's hosts are split among this many new relays, so that many dead ones cost few
// rounds.
constexpr std::size_t relays_in_place_of_one = 4;

std::size_t affordable_runs() {
  constexpr long own_descriptors = 32;
  return std::clamp(::sysconf(_SC_OPEN_MAX) - own_descriptors, 4L, 256L);
}

}  // namespace

Fleet::Fleet(Order order, Launcher launcher, Listener listener)
    : order_(std::move(order)),
      launcher_(std::move(launcher)),
      listener_(std::move(listener)),
      open_hosts_(order_.hosts.size()),
      most_runs_(affordable_runs()),
      now_(std::chrono::steady_clock::now()),
      begun_(now_) {
  for (std::string& name : std::exchange(order_.hosts, {})) hosts_.push_back({std::move(name)});
  Group all(hosts_.size());
  std::iota(all.begin(), all.end(), 0);
  if (launcher_.reach == Reach::all) {
    deal(all, divide_up(all.size(), largest_group));
  } else {
    const bool relayed = launcher_.reach == Reach::relay && all.size() > most_runs_;
    deal(all, relayed ? most_runs_ / 2 : all.size());
  }
}

// Neighbouring hosts tend to fail together. Relay groups are interleaved, so that a failed relay's
// replacements are not its neighbours. Other groups are contiguous: one bad host stops a whole
// group, so the bad hosts should be in few groups.
void Fleet::deal(const Group& hosts, std::size_t most_groups) {
  std::vector<Group> groups(std::min(most_groups, hosts.size()));
  for (std::size_t at = 0; at < hosts.size(); ++at) {
    const bool relayed = launcher_.reach == Reach::relay;
    groups[relayed ? at % groups.size() : at * groups.size() / hosts.size()].push_back(hosts[at]);
    hosts_[hosts[at]].run = nullptr;
    hosts_[hosts[at]].greeted = false;
  }
  queue_.insert(queue_.end(), groups.begin(), groups.end());
}

void Fleet::step() {
  start_queued();
  std::vector<pollfd> pipes;
  for (const Run& run : runs_) pipes.push_back({.fd = run.attempt.descriptor(), .events = POLLIN});
  ::poll(pipes.data(), pipes.size(), step_ms);

  now_ = std::chrono::steady_clock::now();
  for (auto run = runs_.begin(); run != runs_.end();) {
    const bool ended = !listen(*run) || run->attempt.is_stuck();
    review(*run, ended);
    run = ended ? runs_.erase(run) : std::next(run);
  }
}

void Fleet::start_queued() {
  // A launcher that reaches nobody is not tried on every host of a long list.
  const bool hopeless = !any_greeted_ && now_ > begun_ + order_.patience() &&
                        (any_hung_ || launcher_.reach == Reach::all);
  while (!queue_.empty() && runs_.size() < most_runs_) {
    Group& group = queue_.front();
    std::erase_if(group, [&](std::size_t at) { return hosts_[at].reported || hosts_[at].greeted; });
    if (hopeless) {
      const std::string cause = fmt::format("no host answered. {}", last_complaint_);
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

void Fleet::start(const Group& group) {
  Order order = order_;
  for (const std::size_t at : group) order.hosts.push_back(hosts_[at].name);
  now_ = std::chrono::steady_clock::now();
  const Run& run = runs_.emplace_back(group, launcher_.dispatch(order), order.hosts, now_);
  for (const std::size_t at : group) {
    hosts_[at].run = &run;
    hosts_[at].heard = now_;
  }
}

bool Fleet::listen(Run& run) {
  const auto on_pulse = [&](std::size_t place, EventKind kind) {
    note_pulse(run, hosts_[run.group[place]], kind);
  };
  const auto on_report = [&](std::size_t place, HostReport report) {
    Host& host = hosts_[run.group[place]];
    run.heard = now_;
    if (host.run == &run || report.succeeded()) conclude(host, std::move(report));
  };
  return run.attempt.listen({on_pulse, on_report});
}

void Fleet::note_pulse(Run& run, Host& host, EventKind kind) {
  run.heard = now_;
  any_greeted_ = true;
  if (host.reported) return;
  if (!std::exchange(host.greeted, true)) {
    host.run = &run;
    host.busy = run.greeted = now_;
  }
  if (host.run != &run) return;
  host.heard = now_;
  if (kind == EventKind::busy) host.busy = now_;
  if (listener_.on_pulse) listener_.on_pulse(host.name, kind);
}

void Fleet::review(Run& run, bool ended) {
  Group stranded;
  bool needed = false;
  for (const std::size_t at : run.group) {
    if (hosts_[at].run != &run) continue;
    needed = true;
    if (review_host(run, at, ended)) stranded.push_back(at);
  }
  deal(stranded, launcher_.reach == Reach::relay ? relays_in_place_of_one : most_runs_ / 2);

  // A program whose agents have all reported gets a moment to exit cleanly by itself.
  if (needed) {
    run.spare_since.reset();
  } else if (!run.spare_since) {
    run.spare_since = now_;
  } else if (now_ > *run.spare_since + 1s) {
    run.attempt.dismiss();
  }
}

bool Fleet::review_host(const Run& run, std::size_t index, bool ended) {
  Host& host = hosts_[index];
  const Duration patience = order_.patience();
  const bool stalled = now_ > run.greeted + std::max<Duration>(order_.wait / 3, 3s);
  // A relay that still sends events watches its own hosts for silence.
  const bool relayed = launcher_.reach == Reach::relay && index != run.group.front();
  if (ended) last_complaint_ = run.attempt.complaint();

  if (relayed) {
    if (ended || (run.heard ? now_ > *run.heard + patience : stalled)) return true;
  } else if (launcher_.reach == Reach::all && run.group.size() > 1) {
    if (ended || !host.greeted) return ended || stalled;
  } else if (ended) {
    // Concurrent mpiexec processes can make each other fail at start, so a host gets a second try.
    if (launcher_.reach == Reach::all && !std::exchange(host.had_second_try, true)) return true;
    give_up(host, host.greeted ? HostState::lost : HostState::unreachable, last_complaint_);
    return false;
  }

  if (!relayed && now_ > host.heard + patience) {
    any_hung_ = true;
    give_up(host, HostState::hung, fmt::format("no answer for {:g} s", to_seconds(patience)));
  } else if (host.greeted && any_ended_ && host.heard > host.busy + patience) {
    give_up(host, HostState::hung,
            fmt::format("its worker has not run for {:g} s", to_seconds(patience)));
  }
  return false;
}

void Fleet::stop() {
  queue_.clear();
  for (Host& host : hosts_) {
    give_up(host, host.greeted ? HostState::stopped : HostState::unreachable,
            host.greeted ? "it had not finished" : "it had not answered yet");
  }
  for (Run& run : runs_) run.attempt.dismiss();
}

void Fleet::give_up(Host& host, HostState state, std::string cause) {
  conclude(host, {.state = state, .messages = {std::move(cause)}});
}

void Fleet::conclude(Host& host, HostReport report) {
  if (std::exchange(host.reported, true)) return;
  host.run = nullptr;
  --open_hosts_;
  any_ended_ = any_ended_ || report.state == HostState::ended;
  report.host = host.name;
  listener_.on_report(std::move(report));
}

}  // namespace railyard::launch
