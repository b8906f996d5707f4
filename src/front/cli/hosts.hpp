#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "command.hpp"
#include "launch/report.hpp"

// Runs a command of this executable once on each of many hosts. To support this, a command declares
// hosts_flag and launcher_flag, and calls run_on_hosts() if uses_hosts() is true.
namespace railyard::cli {

inline constexpr Flag hosts_flag{.name = "hosts",
                                 .placeholder = "LIST",
                                 .help = "Start a worker on each of a,b or node[01-99] or @FILE",
                                 .repeats = true};
inline constexpr Flag launcher_flag{
    "launcher", "NAME", "ssh, pdsh, srun, flux, mpiexec or local; alone, for the job's hosts"};

/// The environment, with each setting that was given as its variable.
Environment with_settings(const Settings& settings);

bool uses_hosts(const Arguments& arguments);

struct Hosts {
  std::string launcher;
  std::vector<std::string> names;
};

/// Whether the process runs in a job of Slurm or PBS.
bool has_allocation(const Environment& environment);

/// Those of --hosts, or else of the job. Throws for a bad list, or if there is none.
Hosts hosts_of(const Arguments& arguments, const Settings& settings,
               const std::string& default_launcher = "ssh");

/// A path made absolute, for a worker's command line. An s3:// location stays as it is.
std::string absolute_location(const std::string& location);

/// Starts a worker on each host, with `words` as its arguments, and with this process's settings,
/// working folder, and RAILYARD_*, S3_*, AWS_* and PDSH_* variables. A host may get two workers, so
/// the command must be idempotent. A daemon that a worker leaves behind lives on, unless the job
/// scheduler kills it when the job step ends.
///
/// Returns a report for each host, in the list's order. Workers that still run at `deadline` are
/// stopped. Throws for a launcher that cannot start, or a stop signal.
std::vector<launch::HostReport> run_on_hosts(const Hosts& hosts, const Settings& settings,
                                             std::vector<std::string> words,
                                             std::optional<Instant> deadline = {});

}  // namespace railyard::cli
