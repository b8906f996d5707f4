#pragma once

#include <exception>
#include <functional>

#include "base/log.hpp"

// How a call of SCR or AXL reports a failure, on one rank or on many. This header needs no MPI.
namespace railyard::mpi {

using Step = std::function<void()>;

/// A failure whose message has been printed already, perhaps by another rank.
struct ReportedError : std::exception {};

/// Runs the step, and returns what both interfaces return: 0 for success, and 1 for failure. Prints
/// any error but a ReportedError, unless `should_print` is given and returns false.
inline int attempt(const Step& step, bool (*should_print)() = nullptr) noexcept {
  try {
    step();
    return 0;
  } catch (const ReportedError&) {
    return 1;
  } catch (const std::exception& error) {
    if (should_print == nullptr || should_print()) log_stderr(error.what());
    return 1;
  }
}

}  // namespace railyard::mpi
