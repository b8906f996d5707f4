#pragma once

#include <string>

#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Runs `net check`: tests every path and the store's capabilities, with scratch objects below
/// `prefix`.
NetworkCheck check_paths(Session& session, const std::string& prefix);

}  // namespace railyard::s3
