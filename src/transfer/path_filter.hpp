#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Whether the glob matches the key's path from the top, or a folder above it. `*` matches slashes.
bool matches_from_top(std::string_view glob, std::string_view key);

/// The choice that --include and --exclude make among the keys of a tree, by the rules of
/// docs/guides/copying.md. The root is always chosen.
class PathFilter {
 public:
  PathFilter() = default;
  /// Throws ErrorKind::invalid for a glob that no path could match.
  PathFilter(std::vector<std::string> include, std::vector<std::string> exclude);

  [[nodiscard]] bool empty() const { return include_.empty() && exclude_.empty(); }
  [[nodiscard]] bool has_includes() const { return !include_.empty(); }

  [[nodiscard]] bool chooses(std::string_view key) const;
  /// Whether neither the key nor anything below it can be chosen.
  [[nodiscard]] bool rules_out(std::string_view key) const;

  /// Throws ErrorKind::invalid if an exclusion is written as a full path in this location. It would
  /// match nothing there.
  void refuse_full_paths_in(const std::string& location) const;

  /// Identifies the filter in a command's signature or a transfer's origin. Empty if it is empty.
  [[nodiscard]] std::string signature() const;

 private:
  std::vector<std::string> include_;
  std::vector<std::string> exclude_;
};

}  // namespace railyard
