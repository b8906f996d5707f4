#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include "base/config.hpp"
#include "context.hpp"
#include "run_request.hpp"

namespace railyard::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view check_name = "check-host";

// Runs on each host. Prints the ids of the cached checkpoints, and fails if a cache is not
// writable.
void check_host(const Arguments& arguments, Context& context) {
  const Caches caches(context.client());
  for (const std::string& cache : std::span(arguments.operands).subspan(1)) {
    for (const std::string& id : caches.prepare(cache, arguments.operands[0], next_monitor()))
      context.print(id + '\n');
  }
}

std::vector<launch::HostCheck> check_hosts(const RunRequest& request, const Words& hosts,
                                           const Settings& settings) {
  Words words{std::string(check_name), request.container};
  words.insert(words.end(), request.caches.begin(), request.caches.end());
  std::vector<launch::HostCheck> checks;
  for (const auto& report :
       run_on_hosts(request.on(hosts), settings, words, request.options.deadline)) {
    checks.push_back({report.host, report.error(), report.state == launch::HostState::ended});
    for (const std::string_view id : split(report.output, '\n')) {
      if (!id.empty()) checks.back().checkpoints.emplace_back(id);
    }
  }
  return checks;
}

launch::ContainerCheck ask_container(const Client& client, const std::string& container,
                                     std::chrono::seconds margin, const Monitor& monitor) try {
  std::vector<Version> versions = client.versions(container, monitor);
  std::erase_if(versions, [](const Version& version) { return version.kind != "checkpoint"; });
  return {versions.empty() ? 0 : versions.back().sequence,
          client.halt(container, monitor).is_due(std::chrono::system_clock::now(), margin)};
} catch (const Error& error) {
  if (error.kind() != ErrorKind::not_found) throw;
  return {};
}

// A job outlives its store's outage, so this must too. The thread is left behind if it hangs.
std::optional<launch::ContainerCheck> check_container(const RunRequest& request,
                                                      const Context& context,
                                                      const Logger& logger) {
  const Monitor monitor = next_monitor();
  std::packaged_task task([client = context.client(), container = request.container,
                           margin = request.margin,
                           monitor] { return ask_container(client, container, margin, monitor); });
  auto answer = task.get_future();
  std::thread(std::move(task)).detach();
  const Instant limit =
      std::min(std::chrono::steady_clock::now() + parse_config(context.settings()).wait,
               request.options.deadline.value_or(Instant::max()));
  try {
    if (answer.wait_until(limit) == std::future_status::ready) return answer.get();
    monitor.cancel();
    logger.notice(fmt::format("{} does not answer, so a halt may go unseen", request.container));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid || error.kind() == ErrorKind::cancelled) throw;
    logger.notice(fmt::format("a halt may go unseen: {}", error.what()));
  }
  return std::nullopt;
}

// A process of its own, as a stop signal has cancelled every later call of this one. Returns the
// exit status.
int run_scavenge(const RunRequest& request, const std::string& cache, const Hosts& hosts,
                 bool cleans) {
  launch::LaunchCommand command{.environment = request.job.environment};
  command.words = {std::filesystem::read_symlink("/proc/self/exe"),
                   "scavenge",
                   cache,
                   request.container,
                   "--launcher=" + hosts.launcher,
                   "--hosts=@" + launch::write_host_file(hosts.names, command)};
  if (cleans) command.words.emplace_back("--clean");
  // Past the end time, as when the limit has been raised since, only the scheduler stops it.
  const Duration left = request.end ? *request.end - std::chrono::steady_clock::now() : Duration();
  if (left >= 1s) command.words.push_back(fmt::format("--deadline={}", left / 1s));
  Child process(command.words, command.environment,
                {.output = STDOUT_FILENO, .errors = STDERR_FILENO}, "railyard scavenge");
  while (!process.has_ended()) std::this_thread::sleep_for(20ms);
  return process.exit_code();
}

// Returns the worst failure. Damage is the mildest, as an older checkpoint has been saved instead.
std::optional<Error> scavenge_caches(const RunRequest& request, const Words& hosts, bool cleans) {
  std::optional<Error> failure;
  for (const std::string& cache : request.caches) {
    int status = run_scavenge(request, cache, request.on(hosts), cleans);
    // Slurm starts no step in a job that is ending.
    if (launch::kind_of_exit(status) == ErrorKind::unavailable && request.job.launcher == "srun")
      status = run_scavenge(request, cache, {"ssh", hosts}, cleans);
    if (status == 0 || (failure && failure->kind() != ErrorKind::damaged)) continue;
    failure = Error(launch::kind_of_exit(status).value_or(ErrorKind::failed),
                    printable(fmt::format("not all of {} has reached {}; scavenge it again", cache,
                                          request.container)));
  }
  return failure;
}

void run(const Arguments& arguments, Context& context) {
  context.refuse_json("run");
  const RunRequest request(arguments, context.settings());
  const Config config = parse_config(context.settings());
  const Logger logger(config, [&](std::string_view line) { context.notice(printable(line)); });
  catch_signals_for_child();
  launch::Supervisor supervisor(
      request.job, request.options,
      {.check_hosts =
           [&](const Words& hosts) { return check_hosts(request, hosts, context.settings()); },
       .check_container = [&] { return check_container(request, context, logger); },
       .is_cancelled = [] { return stop_signal() != 0; },
       .take_signal = take_user_signal,
       .logger = logger});
  std::optional<Error> failure;
  try {
    supervisor.run();
  } catch (const Error& error) {
    if (!supervisor.has_started()) throw;
    failure = error;
    logger.record({.kind = "notice", .message = error.what()}, LogLevel::requests);
  }

  // If no host has answered, the launcher is the likelier cause.
  const Words& reachable = supervisor.reachable_hosts();
  const Words& hosts = reachable.empty() ? request.job.hosts : reachable;
  const std::optional<Error> loss = scavenge_caches(request, hosts, arguments.has("clean"));
  if (!supervisor.has_seen_checkpoint() && stop_signal() == 0) {
    logger.notice(fmt::format(
        "no checkpoint was seen in {} or {}; if the job has others, give --cache and --container",
        join(request.caches, ", "), request.container));
  }
  if (failure && (!loss || loss->kind() == ErrorKind::damaged)) throw Error(*failure);
  if (failure) context.notice(failure->what());
  if (loss) throw Error(*loss);
}

}  // namespace

std::vector<Command> run_commands() {
  return {
      {.name = check_name, .operands = "CONTAINER CACHE...", .run = check_host},
      {.name = "run",
       .operands = "-- COMMAND...",
       .summary = "Run a job, start it again when it fails, and scavenge",
       .details = "When the job fails or hangs, spares take the place of dead nodes, and it\n"
                  "restarts from its newest checkpoint. It is not started again after a halt or\n"
                  "near the end time. In a Slurm job, srun starts COMMAND, unless that begins\n"
                  "with srun, mpiexec or mpirun itself.",
       .flags = {{"container", "CONTAINER", "The job's; by default, as SCR's settings say"},
                 {.name = "cache",
                  .placeholder = "FOLDER",
                  .help = "The job's; by default, as SCR's settings say; may be repeated",
                  .repeats = true},
                 {"spares", "N", "Leave N nodes idle until others die"},
                 {"min-nodes", "N", "Go on with as few as N nodes when no spare is left"},
                 {"tries", "N", "Give up after N starts in a row that make no checkpoint; 3"},
                 {"watchdog", "DURATION", "Start it again if it makes no checkpoint for so long"},
                 {"end-time", "TIME", "When the allocation ends; Slurm's time by default"},
                 {"margin", "DURATION", "Ask the job to stop so long before the end time"},
                 {"clean", "", "At last, remove from the caches what is safe in the container"},
                 {.name = hosts_flag.name,
                  .placeholder = hosts_flag.placeholder,
                  .help = "The nodes, as a,b or node[01-99] or @FILE; the job's by default",
                  .repeats = true},
                 {launcher_flag.name, "NAME", "What reaches the nodes; srun in Slurm, else ssh"}},
       .examples = {"railyard run --spares 1 --watchdog 2h -- srun --cpu-bind=cores ./simulate",
                    "railyard run --end-time +12h --cache /nvme -- mpiexec -n 512 ./simulate"},
       .run = run}};
}

}  // namespace railyard::cli
