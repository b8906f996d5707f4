#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Finds a name that is both a file's and a folder's, among paths that are added in byte order.
/// Other paths may come between the two, as "a.b" does between "a" and "a/b".
class PrefixChecker {
 public:
  struct File {
    std::string path;
    std::size_t owner = 0;  ///< The caller's own tag, as given to add().
  };

  /// Adds a path, and returns the earlier files that it uses as folders, outermost first.
  std::vector<File> add(std::string_view path, std::size_t owner = 0) {
    while (!files_.empty() && !path.starts_with(files_.back().path)) files_.pop_back();
    std::vector<File> above;
    for (const File& file : files_) {
      if (path.substr(file.path.size()).starts_with('/')) above.push_back(file);
    }
    if (!path.empty() && !path.ends_with('/')) files_.push_back({std::string(path), owner});
    return above;
  }

 private:
  /// The files whose path may still be a prefix of a later one.
  std::vector<File> files_;
};

}  // namespace railyard
