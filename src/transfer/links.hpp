#pragma once

#include <string>

namespace railyard {

/// Throws ErrorKind::invalid if a symbolic link leads to a file or a folder that is not below
/// `root`, and that a copy of the tree would therefore lack. Both paths are absolute.
void refuse_link_out_of_tree(const std::string& link, const std::string& root);

}  // namespace railyard
