#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "launch/protocol.hpp"
#include "launch/spec_delivery.hpp"

// All that is particular to ssh, pdsh, srun, flux, mpiexec and this machine.
namespace railyard::launch {

/// How many hosts of a group one run of a launcher's program starts.
enum class Fanout : std::uint8_t {
  one,    ///< Every host needs a run of its own.
  relay,  ///< The run starts the first host, whose agent starts the others.
  all,
};

struct Launcher {
  Fanout fanout = Fanout::one;
  /// Builds the command that starts the spec's hosts.
  std::function<LaunchCommand(LaunchSpec)> make_command;
  /// The hosts that the launcher itself knows to be the job's, if any.
  std::vector<std::string> allocation;
};

/// The launcher's programs will run in `environment`. Throws ErrorKind::invalid for an unknown
/// name.
Launcher make_launcher(const std::string& name, const Environment& environment);

/// The sender name that an agent puts in its events, or "-" if the launcher's line label has to
/// identify it.
std::string sender_of(const LaunchSpec& spec, const Environment& environment);

}  // namespace railyard::launch
