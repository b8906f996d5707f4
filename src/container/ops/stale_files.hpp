#pragma once

#include <functional>
#include <vector>

#include "container/container.hpp"
#include "transfer/replacement.hpp"

namespace railyard {

/// What a restore is about to write.
struct RestoredPart {
  VersionRecord version;
  TreeRef tree;  ///< The version's, or one node's.
  /// Whether the restore is asked for this path, or, for a folder, for all that is in it.
  std::function<bool(const std::string&)> includes;
  std::string stem;  ///< The common prefix of all included paths.
};

/// Looks for what the destination has from other versions of the container, and the restore would
/// not replace. A file is from a version if it has the path and the bytes of one of its files, or
/// if it has the provenance tag of a restore, which also holds after its version has been removed.
///
/// With StaleFiles::remove it returns them, each folder after what is in it. With
/// StaleFiles::refuse it throws ErrorKind::conflict at the first file.
std::vector<Inspected> find_stale_files(const Container& container, const RestoredPart& restored,
                                        Store& destination, StaleFiles policy);

}  // namespace railyard
