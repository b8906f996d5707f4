#pragma once

#include <string>
#include <thread>

#include "base/units.hpp"
#include "railyard/error.hpp"
#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Cancels `monitor` at `time`, unless this object is destroyed first. If the cancelled call is
/// stuck for a few seconds more, as on a dead file system, prints `error` and exits the process.
class Deadline {
 public:
  Deadline(Instant time, const Monitor& monitor, const Error& error);

 private:
  std::jthread watcher_;
};

}  // namespace railyard::cli
