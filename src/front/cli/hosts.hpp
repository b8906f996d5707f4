#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "command.hpp"
#include "launch/report.hpp"

// Runs a command of this executable once on each of many hosts. A command that wants to declares
// the two flags, and calls run_on_hosts() if uses_hosts().
namespace railyard::cli {

inline constexpr Flag hosts_flag{.name = "hosts",
                                 .placeholder = "LIST",
                                 .help = "Start a worker on each of a,b or node[01-99] or @FILE",
                                 .repeats = true};
inline constexpr Flag launcher_flag{
    "launcher", "NAME", "ssh, pdsh, srun, flux, mpiexec or local; alone, for the job's hosts"};

bool uses_hosts(const Arguments& arguments);

/// A path made absolute, for a worker's command line. An s3:// location stays as it is.
std::string absolute_location(const std::string& location);

/// The workers get these `words`, this process's settings and working folder, and its RAILYARD_*,
/// S3_* and AWS_* variables. A host may get two, so the command must bear being repeated. It may
/// leave a daemon behind, which lives on unless the scheduler ends it with the step.
///
/// Returns a report for each host, in the list's order, at the deadline if not before. Throws for
/// a bad list, a launcher that cannot start, or a signal.
std::vector<launch::HostReport> run_on_hosts(const Arguments& arguments, const Settings& settings,
                                             std::vector<std::string> words,
                                             std::optional<Instant> deadline = {});

}  // namespace railyard::cli
