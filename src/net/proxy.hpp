#pragma once

#include <optional>
#include <string>

#include "net/path_set.hpp"

namespace railyard {

/// The proxy that the variables name for a peer, read as curl reads them. It may hold a password.
std::optional<std::string> proxy_for(const Peer& peer, const Environment& environment);

}  // namespace railyard
