#pragma once

#include <string>
#include <vector>

#include "launch/spec_delivery.hpp"

// How a user's job is started on some of an allocation's hosts.
namespace railyard::launch {

struct JobSpec {
  std::vector<std::string> words;  ///< As the user gave them.
  std::string launcher;
  std::vector<std::string> hosts;     ///< With the spares.
  bool hosts_are_allocation = false;  ///< A launcher knows of them, and of no others.
  Environment environment;
};

/// Puts srun or mpiexec before the words if it is the launcher, and they begin with neither. Either
/// is told to use only `chosen`. Any other command finds them in RAILYARD_HOSTS.
LaunchCommand make_job_command(const JobSpec& job, const std::vector<std::string>& chosen);

}  // namespace railyard::launch
