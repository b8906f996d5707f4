#include "hosts.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "launch/host_list.hpp"
#include "launch/remote_launcher.hpp"
#include "process.hpp"

namespace railyard::cli {
namespace {

// These variables identify one process, so no worker inherits them.
constexpr auto own_variables =
    std::to_array<const char*>({"RAILYARD_NODE", "RAILYARD_RANK", "RAILYARD_SIZE"});

Environment without_own(Environment environment) {
  for (const char* name : own_variables) environment.erase(name);
  return environment;
}

Environment forwarded_variables(const Settings& settings) {
  Environment variables = with_settings(settings);
  std::erase_if(variables, [](const auto& variable) {
    // PDSH_* is forwarded because relaying agents run pdsh too.
    return std::ranges::none_of(std::array{"RAILYARD_", "S3_", "AWS_", "PDSH_"},
                                [&](const char* stem) { return variable.first.starts_with(stem); });
  });
  return without_own(variables);
}

std::vector<std::string> listed_hosts(const std::vector<std::string>& lists) {
  std::string all;
  for (const std::string& list : lists) {
    all += list.starts_with('@') ? join(launch::read_hosts(list.substr(1)), ",")
                                 : join(launch::parse_hosts(list, "--hosts"), ",");
    all += ',';
  }
  return launch::parse_hosts(all, "--hosts");
}

std::vector<std::string> allocated_hosts(const Environment& environment) {
  for (const char* variable : {"SLURM_JOB_NODELIST", "SLURM_NODELIST"}) {
    if (const auto list = lookup(environment, variable))
      return launch::parse_hosts(*list, variable);
  }
  if (const auto path = lookup(environment, "PBS_NODEFILE")) return launch::read_hosts(*path);
  fail(ErrorKind::invalid,
       "--launcher has no hosts: neither SLURM_JOB_NODELIST nor PBS_NODEFILE is set; add --hosts");
}

}  // namespace

Environment with_settings(const Settings& settings) {
  Environment variables = settings.environment();
  for (const SettingInfo& setting : Settings::all()) {
    const Settings::Value value = settings.get(setting.name);
    if (value.origin != "default") variables[setting.variable()] = value.text;
  }
  return variables;
}

bool uses_hosts(const Arguments& arguments) {
  return arguments.has(hosts_flag.name) || arguments.has(launcher_flag.name);
}

bool has_allocation(const Environment& environment) {
  return std::ranges::any_of(
      std::array{"SLURM_JOB_NODELIST", "SLURM_NODELIST", "PBS_NODEFILE"},
      [&](const char* name) { return lookup(environment, name).has_value(); });
}

Hosts hosts_of(const Arguments& arguments, const Settings& settings,
               const std::string& default_launcher) {
  Hosts hosts{arguments.has(launcher_flag.name) ? arguments.value(launcher_flag.name)
                                                : default_launcher};
  hosts.names = launch::make_launcher(hosts.launcher, settings.environment()).allocation;
  if (arguments.has(hosts_flag.name)) hosts.names = listed_hosts(arguments.values(hosts_flag.name));
  if (hosts.names.empty()) hosts.names = allocated_hosts(settings.environment());
  return hosts;
}

std::string absolute_location(const std::string& location) {
  const std::size_t slash = location.find('/');
  const bool has_scheme = slash != std::string::npos && location.find("://") + 1 == slash;
  return has_scheme ? location : std::filesystem::absolute(location).string();
}

std::vector<launch::HostReport> run_on_hosts(const Hosts& hosts, const Settings& settings,
                                             std::vector<std::string> words,
                                             std::optional<Instant> deadline) {
  const launch::LaunchSpec spec{
      .launcher = hosts.launcher,
      .executable = std::filesystem::read_symlink("/proc/self/exe"),
      .folder = std::filesystem::current_path(),
      .words = std::move(words),
      .environment = forwarded_variables(settings),
      .wait = parse_duration(settings.get("wait").text).value_or(Duration()),
      .hosts = hosts.names};
  launch::Launcher launcher =
      launch::make_launcher(spec.launcher, without_own(settings.environment()));

  std::map<std::string, launch::HostReport> by_name;
  const auto keep = [&](const launch::HostReport& report) { by_name[report.host] = report; };
  launch::RemoteLauncher remote_launcher(spec, std::move(launcher), {.on_report = keep});
  while (!remote_launcher.is_done()) {
    if (stop_signal() != 0 || (deadline && std::chrono::steady_clock::now() > *deadline)) {
      remote_launcher.stop();
    }
    remote_launcher.step();
  }
  if (stop_signal() != 0) fail_cancelled();

  std::vector<launch::HostReport> reports;
  reports.reserve(spec.hosts.size());
  for (const std::string& host : spec.hosts) reports.push_back(std::move(by_name[host]));
  return reports;
}

}  // namespace railyard::cli
