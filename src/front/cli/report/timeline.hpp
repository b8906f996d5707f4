#pragma once

#include "history.hpp"

namespace railyard::cli::report {

/// An SVG element with a lane for each kind of event and for each rail, over one axis of time. Its
/// size does not grow with the length of the history.
std::string draw_timeline(const History& history);

}  // namespace railyard::cli::report
