#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "launch/protocol.hpp"
#include "launch/spec_delivery.hpp"

// All that is particular to ssh, pdsh, srun, flux, mpiexec and this machine.
namespace railyard::launch {

/// How one run of a launcher's program gets to a group of hosts.
enum class Reach : std::uint8_t {
  one,    ///< It does not: every host needs a run.
  relay,  ///< It starts the first, whose agent starts the others.
  all,
};

struct Launcher {
  Reach reach = Reach::one;
  /// Takes an order that names the group.
  std::function<Dispatch(Order)> dispatch;
  /// The hosts that the launcher itself knows to be the job's, if any.
  std::vector<std::string> allocation;
};

/// Throws ErrorKind::invalid for an unknown name. Its programs run in this environment.
Launcher make_launcher(const std::string& name, const Environment& environment);

/// The agent's name for itself, or "-" if the launcher's label is to tell.
std::string sender_of(const Order& order, const Environment& environment);

}  // namespace railyard::launch
