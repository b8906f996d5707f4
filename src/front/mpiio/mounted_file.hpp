#pragma once

#include <string>

#include "front/places/place.hpp"

namespace railyard::mpiio {

/// Whether the file, or else its folder, lies in a mount that tells this user what it shows.
bool is_below_mount(const char* path);

/// A file that is open through a mount. The mount checks the name and the rights, and is kept
/// abreast of what goes past it, so that the program's own calls on the path see the same file.
class MountedFile {
 public:
  /// `flags` are those of open(2). Throws FileError.
  MountedFile(const std::string& path, int flags);
  MountedFile(const MountedFile&) = delete;
  ~MountedFile();

  /// Commits what was written through the mount, and has it show what has been committed past it.
  void sync() const;
  void remove() const;

  /// Where the file is stored.
  [[nodiscard]] places::Place place() const;
  /// The file's Status::id.
  [[nodiscard]] std::uint64_t id() const;

 private:
  [[noreturn]] void fail(std::string_view action) const;

  std::string path_;
  int descriptor_;
};

}  // namespace railyard::mpiio
