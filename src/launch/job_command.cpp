#include "launch/job_command.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "launch/host_list.hpp"

namespace railyard::launch {
namespace {

using Words = std::vector<std::string>;

// The most that Linux allows for one variable is 128 KiB.
constexpr std::size_t max_host_list_bytes = 100 * kib;

std::string launcher_in(const std::string& program) {
  const std::string name = std::filesystem::path(program).filename();
  if (name == "srun") return name;
  return name.starts_with("mpiexec") || name.starts_with("mpirun") ? "mpiexec" : "";
}

// The user's own options come after these, and so override them.
Words srun_options(const JobSpec& job, const Words& chosen, Environment& environment) {
  // A step that has lost a node may hold the others for minutes.
  Words options{"--overlap", "--kill-on-bad-exit=1"};
  const auto allocation = lookup(environment, "SLURM_JOB_NODELIST");
  const std::set<std::string> used(chosen.begin(), chosen.end());
  Words unused = allocation ? parse_hosts(*allocation, "SLURM_JOB_NODELIST") : job.hosts;
  std::erase_if(unused, [&](const std::string& host) { return used.contains(host); });
  if (unused.empty()) return options;
  options.push_back(fmt::format("--nodes={}", chosen.size()));
  options.push_back(fmt::format("--exclude={}", join(unused, ",")));
  // sbatch has counted tasks for the unused nodes too.
  if (const auto tasks = parse_unsigned(lookup(environment, "SLURM_NTASKS_PER_NODE").value_or("")))
    environment["SLURM_NTASKS"] = environment["SLURM_NPROCS"] =
        std::to_string(*tasks * chosen.size());
  return options;
}

}  // namespace

LaunchCommand make_job_command(const JobSpec& job, const Words& chosen) {
  LaunchCommand command{.words = job.words, .environment = job.environment};
  if (launcher_in(job.words.front()).empty() && !launcher_in(job.launcher).empty())
    command.words.insert(command.words.begin(), job.launcher);

  const std::string host_file = write_host_file(chosen, command);
  command.environment["RAILYARD_HOST_FILE"] = host_file;
  if (const std::string list = join(chosen, ","); list.size() <= max_host_list_bytes)
    command.environment["RAILYARD_HOSTS"] = list;

  Words options;
  const std::string launcher = launcher_in(command.words.front());
  if (launcher == "srun") options = srun_options(job, chosen, command.environment);
  if (launcher == "mpiexec" && (!job.hosts_are_allocation || chosen != job.hosts))
    options = {"--hostfile", host_file};
  command.words.insert(command.words.begin() + 1, options.begin(), options.end());
  return command;
}

}  // namespace railyard::launch
