#pragma once

#include <sys/types.h>

#include <map>

#include "base/descriptor.hpp"
#include "checkpoint/cache.hpp"
#include "checkpoint/internal.hpp"

namespace railyard::checkpoint {

/// Creates a file, which must not exist, with all its space, so that a full disk is an error here
/// and not a SIGBUS later.
class Mapping : public internal::MappedFile {
 public:
  Mapping(const std::string& path, std::uint64_t size);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] bool is_at(const std::string& path) const;
  /// Lets go of the file, whose space is then freed though others still hold this object.
  void retire();

 private:
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

/// Creates an empty file of a dataset, and its folders. Throws if another rank has that path.
Descriptor create_file(const std::string& path);

/// One rank's mapped files in its caches. New pages cost several times as much as a copy into
/// pages that are mapped, so an evicted dataset's files become those of the next.
class MappedFiles {
 public:
  /// Adds the files to `dataset`. Takes them from its recycled files where it can.
  std::vector<std::shared_ptr<internal::MappedFile>> map(
      const CachedDataset& dataset, const std::vector<internal::FileSize>& files);
  void retire_all();

 private:
  void retire_removed();

  struct Kept {
    std::string files_folder;
    std::string path;
    std::shared_ptr<Mapping> mapping;
  };

  std::vector<Kept> kept_;
};

}  // namespace railyard::checkpoint
