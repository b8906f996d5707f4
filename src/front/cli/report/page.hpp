#pragma once

#include "history.hpp"

namespace railyard::cli::report {

struct Totals {
  double run_seconds = 0;
  double stall_seconds = 0;
};

Totals totals_of(const History& history);

/// A whole HTML page, which has no script and loads nothing.
std::string write_page(const History& history);

}  // namespace railyard::cli::report
