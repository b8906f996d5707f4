#pragma once

#include <string>
#include <vector>

#include "net/path_set.hpp"

namespace railyard {

inline std::vector<Peer> http_peers(const std::vector<std::string>& hosts) {
  std::vector<Peer> peers;
  peers.reserve(hosts.size());
  for (const std::string& host : hosts) peers.push_back({"http", host, 80});
  return peers;
}

/// Each path as "RAIL SOURCE > ADDRESS", with "-" for what is unset.
inline std::vector<std::string> paths_of(const PathSet& path_set) {
  const auto text = [](const std::optional<Address>& address) {
    return address ? address->text() : "-";
  };
  std::vector<std::string> paths;
  paths.reserve(path_set.paths.size());
  for (const Path& path : path_set.paths) {
    paths.push_back(path_set.rails.at(path.rail).name + " " + text(path.source) + " > " +
                    text(path_set.endpoints.at(path.endpoint).address));
  }
  return paths;
}

}  // namespace railyard
