#pragma once

#include <optional>
#include <string>
#include <vector>

namespace railyard {

/// The file or folder that a symbolic link leads to, unless that is below `root`.
std::optional<std::string> target_outside(const std::string& link, const std::string& root);

/// Throws ErrorKind::invalid if a symbolic link leads to a file or a folder that is not below
/// `root`, and that a copy of the tree would therefore lack. Both paths are absolute.
void refuse_link_out_of_tree(const std::string& link, const std::string& root);

/// All that a symbolic link needs in order to resolve: each link on the way, and last the file or
/// folder that it leads to. No path has a link among its folders. Empty if the link dangles.
std::vector<std::string> paths_behind(const std::string& link);

/// For a link below `source`, in a copy of that folder to `destination`. Throws ErrorKind::conflict
/// if the copy would put a link in place of the file that this one leads to, or make this one lead
/// to itself.
void refuse_link_over_its_target(const std::string& link, const std::string& source,
                                 const std::string& destination);

}  // namespace railyard
