#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "context.hpp"
#include "deadline.hpp"
#include "format.hpp"
#include "hosts.hpp"
#include "json.hpp"
#include "other_user.hpp"

namespace railyard::cli {
namespace {

using Fate = ScavengedDataset::Fate;

constexpr std::size_t max_notices = 50;
// Makes a worker report to the process that started it on a host.
constexpr Flag worker_flag{.name = "as-worker"};

Instant now() { return std::chrono::steady_clock::now(); }

struct Request {
  Request(const Arguments& arguments, std::string destination)
      : cache(arguments.operands[0]),
        container(std::move(destination)),
        user(arguments.value(user_flag.name)),
        options{.dry_run = arguments.has("dry-run"), .clean = arguments.has("clean")},
        time_allowed(arguments.value("deadline")) {
    if (const auto span = arguments.duration("deadline")) deadline = now() + *span;
  }

  [[nodiscard]] Error out_of_time() const {
    return {ErrorKind::unavailable,
            printable(fmt::format("stopped scavenging {} at the deadline of {}; run it again, and "
                                  "it resumes",
                                  cache, time_allowed))};
  }

  std::string cache;
  std::string container;
  std::string user;
  ScavengeOptions options;
  std::string time_allowed;
  std::optional<Instant> deadline;
};

std::string describe(const ScavengedDataset& dataset, bool dry_run) {
  constexpr auto fates = std::to_array<std::string_view>(
      {"saved", "saved before", "would be saved", "not needed", "incomplete"});
  std::string line = fmt::format("{} ({}, {}): {}", dataset.name, dataset.kind,
                                 format_amount({.files = dataset.files, .bytes = dataset.bytes}),
                                 fates.at(static_cast<std::size_t>(dataset.fate)));
  if (!dataset.missing_ranks.empty()) {
    line += fmt::format("; the files of ranks {} are missing", dataset.missing_ranks);
  }
  if (!dataset.rebuilt_ranks.empty()) {
    line += fmt::format("; ranks {} rebuilt from parity", dataset.rebuilt_ranks);
  }
  if (dataset.cleaned) line += dry_run ? "; would be removed from the cache" : "; cache freed";
  return line;
}

std::string describe(const launch::ScavengedHost& scavenged) {
  const auto& [host, own] = scavenged;
  if (own && host.state == launch::HostState::ended) {
    return fmt::format("{}: done, {} sent", host.host, format_size(own->totals.moved_bytes));
  }
  const std::string_view state =
      host.state == launch::HostState::ended ? "failed" : launch::name_of(host.state);
  return fmt::format("{}: {}: {}", host.host, state, host.error());
}

void print(const Request& request, const Scavenging& result,
           const std::vector<launch::ScavengedHost>& hosts, Context& context) {
  if (context.json()) return context.print(to_json(result, hosts));
  for (const launch::ScavengedHost& host : hosts) context.summarize(describe(host));
  for (const ScavengedDataset& dataset : result.datasets) {
    context.summarize(describe(dataset, request.options.dry_run));
  }
}

bool is_kept(const ScavengedDataset& dataset) {
  return dataset.fate != Fate::incomplete && dataset.fate != Fate::not_needed;
}

void require_whole(const Request& request, const Scavenging& result) {
  std::vector<std::string> losses;
  std::string_view advice;
  const ScavengedDataset* fallback = nullptr;
  for (const ScavengedDataset& dataset : result.datasets) {
    if (dataset.fate == Fate::incomplete && dataset.missing_ranks.empty()) {
      losses.push_back(fmt::format("{} was still being written when its job died", dataset.name));
    } else if (dataset.fate == Fate::incomplete) {
      losses.push_back(fmt::format("{} lacks the files of ranks {}, which parity cannot rebuild",
                                   dataset.name, dataset.missing_ranks));
      advice = ". If their nodes come back, scavenge again";
    }
    if (is_kept(dataset) && dataset.kind == "checkpoint") fallback = &dataset;
  }
  if (losses.empty()) return;
  std::string instead = "the cache has no whole checkpoint to save instead";
  if (fallback != nullptr) {
    instead = fmt::format("{} {} saved instead", fallback->name,
                          fallback->fate == Fate::would_save ? "would be" : "is");
  }
  fail(ErrorKind::damaged, "in {}, {}; {}{}", request.cache, join(losses, " and "), instead,
       advice);
}

void conclude(const Request& request, const Scavenging& result, Context& context) {
  require_whole(request, result);
  const auto has = [&](Fate fate) {
    return std::ranges::count(result.datasets, fate, &ScavengedDataset::fate) > 0;
  };
  if (context.json() || has(Fate::would_save)) return;
  context.summarize(
      has(Fate::saved) ? fmt::format("scavenged {}", format_transfer(result.totals, result.seconds))
                       : fmt::format("nothing to save: {} holds nothing that {} lacks",
                                     request.cache, request.container));
}

Scavenging run_local_worker(const Request& request, const Context& context) {
  try {
    return context.with_progress([&](const Monitor& monitor) {
      std::jthread watcher;
      if (request.deadline)
        watcher = watch_deadline(*request.deadline, monitor, request.out_of_time());
      return context.client().scavenge(request.cache, request.container, request.options, monitor);
    });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled && stop_signal() == 0 && request.deadline &&
        now() >= *request.deadline) {
      throw request.out_of_time();
    }
    throw;
  }
}

std::vector<std::string> worker_words(const Request& request) {
  std::vector<std::string> words{"scavenge", "--json", fmt::format("--{}", worker_flag.name),
                                 absolute_location(request.cache),
                                 absolute_location(request.container)};
  if (request.options.dry_run) words.emplace_back("--dry-run");
  if (!request.user.empty()) words.push_back(fmt::format("--{}={}", user_flag.name, request.user));
  if (request.options.clean) words.emplace_back("--clean");
  // A worker that has silently lost contact with this process must still stop in time.
  if (request.deadline) words.push_back(fmt::format("--deadline={}", request.time_allowed));
  return words;
}

void pass_on_notices(const std::vector<launch::HostReport>& hosts, const Context& context) {
  std::set<std::string_view> seen;
  for (const launch::HostReport& host : hosts) {
    const std::size_t count =
        host.messages.size() - (host.succeeded() || host.messages.empty() ? 0 : 1);
    for (std::size_t at = 0; at < count && seen.size() < max_notices; ++at) {
      if (seen.insert(host.messages[at]).second) {
        context.notice(fmt::format("{}: {}", host.host, host.messages[at]));
      }
    }
  }
}

void launch(const Request& request, const Arguments& arguments, Context& context) {
  const Instant begun = now();
  const auto reports = run_on_hosts(hosts_of(arguments, context.settings()), context.settings(),
                                    worker_words(request), request.deadline);
  std::vector<launch::ScavengedHost> hosts;
  for (const auto& report : reports) hosts.push_back({report, worker_from_json(report.output)});
  auto [result, doubt] = launch::outcome_of(hosts);
  result.seconds = to_seconds(now() - begun);
  pass_on_notices(reports, context);
  print(request, result, hosts, context);

  const bool cut_short =
      std::ranges::count(reports, launch::HostState::stopped, &launch::HostReport::state) > 0;
  if (cut_short || (doubt && request.deadline && now() >= *request.deadline)) {
    throw request.out_of_time();
  }
  if (doubt) throw Error(*doubt);
  conclude(request, result, context);
}

void scavenge_here(const Request& request, const Arguments& arguments, Context& context) {
  const Scavenging result = run_local_worker(request, context);
  if (arguments.has(worker_flag.name)) {
    context.print(worker_to_json(result));
  } else {
    print(request, result, {}, context);
  }
  conclude(request, result, context);
}

// For a job's epilog, which does not know the job's container.
void scavenge_all(Request request, const Arguments& arguments, Context& context) {
  std::set<std::string> containers;
  for (const CacheEntry& entry : Caches(context.client()).list(request.cache, next_monitor())) {
    if (entry.container.empty() && !entry.name.empty() && !entry.is_durable) containers.insert("");
    if (!entry.container.empty() && !entry.is_in_use) containers.insert(entry.container);
  }
  const std::vector<std::uint32_t> users = Caches::users(request.cache);
  const auto own = static_cast<std::size_t>(std::ranges::count(users, ::geteuid()));
  if (request.user.empty() && users.size() > own && (own == 0 || ::geteuid() == 0)) {
    const Error others(
        ErrorKind::denied,
        printable(fmt::format("other users have caches in {}; as root, name one with --user",
                              request.cache)));
    if (containers.empty()) throw Error(others);
    context.notice(others.what());
  }
  if (containers.empty()) {
    context.summarize(fmt::format("nothing to save: {} has no dataset of a dead job in {}",
                                  name_of_user(::geteuid()), request.cache));
  }
  std::optional<Error> failure;
  for (const std::string& container : containers) {
    try {
      if (container.empty()) {
        fail(ErrorKind::invalid, "a cache in {} does not say what its container is; name that too",
             request.cache);
      }
      request.container = container;
      context.summarize(container + ':');
      scavenge_here(request, arguments, context);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      if (failure) context.notice(failure->what());
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

void scavenge(const Arguments& arguments, Context& context) {
  const Request request(arguments, arguments.operands.size() > 1 ? arguments.operands[1] : "");
  if (request.container.empty() && (uses_hosts(arguments) || context.json()))
    fail(ErrorKind::invalid, "--hosts, --launcher and --json need the container; name it");
  if (uses_hosts(arguments)) return launch(request, arguments, context);
  Context own = context.with_settings(
      request.user.empty() ? context.settings() : become_user(request.user, context.settings()));
  if (request.container.empty()) return scavenge_all(request, arguments, own);
  scavenge_here(request, arguments, own);
}

}  // namespace

Command scavenge_command() {
  return {
      .name = "scavenge",
      .operands = "CACHE [CONTAINER]",
      .summary = "Rescue a dead job's checkpoints from its cache",
      .details =
          "Start one worker on each node, by any means or with --hosts. They share the\n"
          "work, and rebuild from parity the files of nodes that miss --wait. If files\n"
          "are lost they save an older checkpoint, and exit with 6. A rerun is safe.\n"
          "With no container, it saves each dataset to the one that its job had.",
      .flags = {{"dry-run", "", "Only say what would be saved"},
                {"deadline", "DURATION", "Stop after so long, such as 90 or 5m; a rerun resumes"},
                {"clean", "", "Then remove from the cache what is safe in the container"},
                user_flag,
                hosts_flag,
                launcher_flag,
                worker_flag},
      .examples = {"railyard scavenge /dev/shm /lustre/run42 --launcher srun --deadline 5m",
                   "railyard scavenge /nvme s3://bucket/run42 --hosts 'node[01-99]' --clean"},
      .run = scavenge};
}

}  // namespace railyard::cli
