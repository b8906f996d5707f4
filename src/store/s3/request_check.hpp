#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Sends, on one path, each kind of request that a save or a restore makes beyond PUT and GET,
/// since a policy or a proxy may break any one of them. Returns a finding for each kind that fails.
std::vector<Finding> check_requests(Session& session, const std::string& prefix, std::size_t path);

}  // namespace railyard::s3
