#pragma once

#include <optional>
#include <string>

namespace railyard {

/// The file or folder that a symbolic link leads to, unless that is below `root`.
std::optional<std::string> target_outside(const std::string& link, const std::string& root);

/// Throws ErrorKind::invalid if a symbolic link leads to a file or a folder that is not below
/// `root`, and that a copy of the tree would therefore lack. Both paths are absolute.
void refuse_link_out_of_tree(const std::string& link, const std::string& root);

}  // namespace railyard
