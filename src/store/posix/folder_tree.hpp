#pragma once

#include <sys/stat.h>

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/lru_cache.hpp"
#include "store/posix/group_access.hpp"

namespace railyard::posix {

/// Turns keys into descriptors, below one root. Paths may be longer than PATH_MAX. Thread-safe.
class FolderTree {
 public:
  using Handle = std::shared_ptr<const Descriptor>;

  /// The root is absolute, and need not exist.
  explicit FolderTree(std::string root, SharedWith group = {});

  [[nodiscard]] SharedWith group() const { return group_; }

  [[nodiscard]] std::string path_of(std::string_view key) const;

  /// Follows links on the way. Returns an invalid descriptor, with errno set, if it fails.
  [[nodiscard]] Descriptor open_to_read(std::string_view key, int flags) const;

  /// Opens a folder to change it, making it if need be. Below the root no link is followed, so
  /// nothing done through the handle lands outside. Recent handles are cached.
  Handle make(std::string_view folder, mode_t mode = 0777);

  /// As make(), but returns null if the folder is absent.
  Handle find(std::string_view folder);

  /// Drops the cached handles. Call it when folders may have been removed.
  void clear_cache() { cache_.clear(); }

  void sync(std::string_view folder);

 private:
  Handle descend(std::string_view folder, const mode_t* mode);
  Handle open_root(const mode_t* mode);
  Handle open_child(const Descriptor& parent, std::string_view folder, const mode_t* mode);

  std::string root_;  ///< Ends in '/'.
  SharedWith group_;
  std::mutex mkdir_mutex_;
  LruCache<std::string, const Descriptor, 64> cache_;
};

/// A key's last name, as the *at() calls want it.
std::string leaf_of(std::string_view key);

}  // namespace railyard::posix
