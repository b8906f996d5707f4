#pragma once

#include <string>
#include <thread>

#include "base/units.hpp"
#include "railyard/error.hpp"
#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Cancels a call at a given time. If the call is stuck, as on a dead file system, and does not
/// return within seconds of that, this ends the process with the error.
class Deadline {
 public:
  Deadline(Instant time, const Monitor& monitor, const Error& error);

 private:
  std::jthread watcher_;
};

}  // namespace railyard::cli
