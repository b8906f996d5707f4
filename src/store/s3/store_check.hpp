#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Finds out whether the endpoints are one store, and what that store checks. `paths` has one
/// working path to each endpoint.
void check_store(Session& session, const std::string& prefix, const std::vector<std::size_t>& paths,
                 NetworkCheck& check);

}  // namespace railyard::s3
