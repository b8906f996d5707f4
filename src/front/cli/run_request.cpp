#include "run_request.hpp"

#include <algorithm>
#include <set>

#include "base/config.hpp"
#include "base/program.hpp"
#include "front/scr/parameters.hpp"
#include "time_syntax.hpp"

namespace railyard::cli {
namespace {

using std::chrono::seconds;

// The default margin is a tenth of the time that is left, up to this.
constexpr seconds max_default_margin = std::chrono::minutes(10);

std::optional<std::string> value_of(const scr::Parameters& parameters, const char* key) {
  const scr::Values settings = parameters.settings();
  const auto found = settings.find(key);
  return found == settings.end() ? std::nullopt : std::optional(parameters.expand(found->second));
}

std::vector<std::string> caches_of(const scr::Parameters& parameters) {
  std::set<std::string> caches{value_of(parameters, "SCR_CACHE_BASE").value_or("/dev/shm")};
  if (scr::uppercase(value_of(parameters, "SCR_COPY_TYPE").value_or("")) == "FILE") {
    for (const auto& [name, level] : parameters.descriptors("CKPT")) {
      if (const auto store = level.fields.find("STORE"); store != level.fields.end())
        caches.insert(parameters.expand(store->second));
    }
  }
  return {caches.begin(), caches.end()};
}

// Slurm sets no variable for it before 23.02. squeue prints a word if the job has no limit.
std::optional<std::string> slurm_end_time(Environment environment) {
  if (auto time = lookup(environment, "SLURM_JOB_END_TIME")) return time;
  const auto id = parse_unsigned(lookup(environment, "SLURM_JOB_ID").value_or(""));
  if (!id) return std::nullopt;
  environment["SLURM_TIME_FORMAT"] = "%s";
  const std::string lines = run_program(
      fmt::format("squeue --noheader --jobs={} --format=%A,%e", *id), environment, "squeue");
  // The id of an array's last task also names the whole array.
  const std::string own = fmt::format("{},", *id);
  for (const std::string_view line : split(lines, '\n')) {
    if (line.starts_with(own)) return std::string(line.substr(own.size()));
  }
  return std::nullopt;
}

std::optional<Timestamp> end_time_of(const Arguments& arguments, const scr::Parameters& parameters,
                                     Timestamp now) {
  if (arguments.has("end-time")) {
    if (const auto time = parse_time(arguments.value("end-time"), now)) return time;
    fail(ErrorKind::invalid,
         "--end-time cannot be '{}'; use a time such as +2h, 21:00 or @1738357200",
         arguments.value("end-time"));
  }
  std::optional<std::string> text = value_of(parameters, "SCR_END_TIME");
  if (text && !parse_unsigned(*text))
    fail(ErrorKind::invalid, "SCR_END_TIME cannot be '{}'; use seconds since 1970", *text);
  if (!text || *text == "0") text = slurm_end_time(parameters.environment());
  return text ? parse_time('@' + *text, now) : std::nullopt;
}

launch::JobSpec job_of(const Arguments& arguments, const Settings& settings) {
  const Environment& environment = settings.environment();
  const bool is_listed = arguments.has(hosts_flag.name);
  const bool in_slurm = lookup(environment, "SLURM_JOB_NODELIST").has_value();
  const Hosts hosts = uses_hosts(arguments) || has_allocation(environment)
                          ? hosts_of(arguments, settings, in_slurm ? "srun" : "ssh")
                          : Hosts{"local", {node_name(settings)}};
  launch::JobSpec job{arguments.operands, hosts.launcher, hosts.names, !is_listed,
                      with_settings(settings)};
  if (arguments.has("container"))
    job.environment["RAILYARD_CONTAINER"] = absolute_location(arguments.value("container"));
  if (arguments.values("cache").size() == 1)
    job.environment["SCR_CACHE_BASE"] = absolute_location(arguments.value("cache"));
  return job;
}

launch::SupervisorOptions options_of(const Arguments& arguments, const Settings& settings,
                                     std::size_t hosts) {
  const std::uint64_t spares = arguments.count("spares").value_or(0);
  if (spares >= hosts)
    fail(ErrorKind::invalid, "--spares leaves none of the {} nodes for the job; give fewer", hosts);
  launch::SupervisorOptions options{.nodes = hosts - spares,
                                    .watchdog = arguments.duration("watchdog"),
                                    .grace_period = parse_config(settings).wait};
  options.min_nodes = arguments.count("min-nodes").value_or(options.nodes);
  if (options.min_nodes == 0 || options.min_nodes > options.nodes)
    fail(ErrorKind::invalid, "--min-nodes must be from 1 to the job's {} nodes", options.nodes);
  options.max_tries = arguments.count("tries").value_or(options.max_tries);
  if (options.max_tries == 0) fail(ErrorKind::invalid, "--tries must be at least 1");
  return options;
}

}  // namespace

RunRequest::RunRequest(const Arguments& arguments, const Settings& settings)
    : job(job_of(arguments, settings)), options(options_of(arguments, settings, job.hosts.size())) {
  scr::Parameters parameters(job.environment, {});
  parameters.read_files();
  container = absolute_location(lookup(job.environment, "RAILYARD_CONTAINER")
                                    .value_or(value_of(parameters, "SCR_PREFIX").value_or(".")));
  caches = arguments.has("cache") ? arguments.values("cache") : caches_of(parameters);
  std::ranges::transform(caches, caches.begin(), absolute_location);

  const auto own_margin = parse_unsigned(value_of(parameters, "SCR_HALT_SECONDS").value_or(""));
  margin = seconds(std::min<std::uint64_t>(own_margin.value_or(0), UINT32_MAX));
  const std::optional<Duration> given_margin = arguments.duration("margin");
  const Timestamp now = std::chrono::system_clock::now();
  const std::optional<Timestamp> end_time = end_time_of(arguments, parameters, now);
  if (!end_time) return;
  const Duration left = *end_time - now;
  margin = std::max(margin, std::chrono::ceil<seconds>(given_margin.value_or(
                                std::min<Duration>(left / 10, max_default_margin))));
  // The job gets whole seconds, and must not stop before the supervisor takes its time to be up.
  const auto halt_after = std::chrono::ceil<seconds>(*end_time - margin);
  job.environment["RAILYARD_HALT_AFTER"] = std::to_string(halt_after.time_since_epoch().count());
  end = std::chrono::steady_clock::now() + left;
  options.last_start = *end - margin;
  options.deadline = *end - Duration(margin) / 2;
  options.grace_period = std::min(options.grace_period, Duration(margin) / 8);
}

}  // namespace railyard::cli
