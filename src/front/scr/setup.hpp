#pragma once

#include <set>
#include <string>

#include "front/scr/parameters.hpp"
#include "railyard/checkpoint.hpp"

namespace railyard::scr {

/// What SCR's parameters mean to a Checkpointer, on this rank.
struct Setup {
  CheckpointOptions options;
  bool debug = false;
  bool flush_on_restart = false;
  std::set<std::string> warnings;
};

/// Throws for a value that cannot be used.
Setup translate(const Parameters& parameters);

/// Reads only SCR_ENABLE, so that it takes effect even if other parameters are invalid.
bool is_enabled(const Parameters& parameters);

}  // namespace railyard::scr
