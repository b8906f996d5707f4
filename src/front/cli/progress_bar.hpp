#pragma once

#include <thread>

#include "railyard/monitor.hpp"

namespace railyard::cli {

/// Shows a call's progress as the console's status line for as long as it lives.
class ProgressBar {
 public:
  explicit ProgressBar(const Monitor& monitor);

 private:
  std::jthread painter_;
};

}  // namespace railyard::cli
