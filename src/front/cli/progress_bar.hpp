#pragma once

#include <thread>

#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Shows a monitor's progress in the console's status line, until this object is destroyed.
class ProgressBar {
 public:
  explicit ProgressBar(const Monitor& monitor);

 private:
  std::jthread painter_;
};

}  // namespace railyard::cli
