#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"

namespace railyard::axl {

inline bool is_s3(std::string_view location) { return location.starts_with("s3://"); }

/// Expands AXL_Add's source and destination into pairs of files. The paths are absolute, since a
/// restarted job may have another working folder.
std::vector<FilePair> expand_file_pairs(const Client& client, const std::string& source,
                                        const std::string& destination);

}  // namespace railyard::axl
