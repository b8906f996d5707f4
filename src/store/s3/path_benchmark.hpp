#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Measures a path's latency and speeds into `row`. Ever larger objects are uploaded and downloaded
/// until one takes `long_enough`, so a slow path costs little more time than a fast one. Throws if
/// the path fails.
void benchmark_path(Session& session, const std::string& prefix, std::size_t path,
                    Duration long_enough, PathCheck& row);

/// The interface on which a download arrives, if that is not the path's rail. Nothing else should
/// be under way.
std::optional<std::string> trace_download(Session& session, const std::string& prefix,
                                          std::size_t path, const std::string& rail);

}  // namespace railyard::s3
