#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace railyard {

/// A place as users write it: a path, or s3://bucket/key.
struct Location {
  std::optional<std::string> bucket;
  /// A key, or an absolute path whose folders are free of links. Has no slash at its end.
  std::string path;
  /// The text ended in "/", "." or "..", or is a root, and so cannot name a file.
  bool names_folder = false;
  /// The key as it was written, if parse() dropped a doubled slash from it. Otherwise empty.
  std::string typed_key;

  static Location parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_root() const { return path.empty(); }
  [[nodiscard]] Location parent() const;
  [[nodiscard]] Location child(std::string_view name) const;
  [[nodiscard]] std::string name() const;
  /// This location with its last name resolved too, if that is a symbolic link.
  [[nodiscard]] Location resolved() const;
  /// Whether `other` is this location, or is below it.
  [[nodiscard]] bool contains(const Location& other) const;
  /// The path of `below` relative to this location, which must contain it.
  [[nodiscard]] std::string path_to(const Location& below) const;
};

}  // namespace railyard
