#pragma once

#include <sys/stat.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/lru_cache.hpp"
#include "base/stale_handle.hpp"
#include "store/posix/file_system_kind.hpp"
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

  /// That of the root.
  [[nodiscard]] const FileSystemKind& kind() const;

  /// Follows links on the way. Returns an invalid descriptor, with errno set, if it fails. ENOENT
  /// comes from the server, and not from what NFS has cached.
  [[nodiscard]] Descriptor open_to_read(std::string_view key, int flags) const;

  /// Like open_to_read(), for a file that another node may have made just now. On FUSE, each miss
  /// costs a listing of the folder.
  [[nodiscard]] Descriptor open_newest(std::string_view key, int flags) const;

  /// Opens a folder to change it, making it if need be. Below the root no link is followed, so
  /// nothing done through the handle lands outside. Recent handles are cached.
  Handle make(std::string_view folder, mode_t mode = 0777);

  /// As make(), but returns null if the folder is absent.
  Handle find(std::string_view folder);

  /// As make(), for a folder that other nodes may have looked for already.
  Handle make_announced(std::string_view folder);
  /// Call it after adding a name to a folder, if other nodes may have looked for that name.
  void announce_change(const Descriptor& folder) const;
  /// Call it when the server has shown that a folder exists which this node took for absent.
  void forget_absence(const Descriptor& parent, const std::string& name) const;

  /// Opens a name that another node may have made just now, and follows no link. `handle` is that
  /// of `folder`.
  [[nodiscard]] Descriptor open_in(const Descriptor& handle, std::string_view folder,
                                   const std::string& name, int flags) const;

  /// Drops the cached handles. Call it when folders may have been removed.
  void clear_cache() const { cache_.clear(); }

  void sync(std::string_view folder);
  /// Syncs the folder and each one above it, up to the root.
  void sync_up_from(std::string_view folder);

  /// Calls `step`, and again with new handles if it meets a StaleHandle.
  auto with_fresh_handles(const auto& step) const {
    for (int tries = 1;; ++tries) {
      try {
        return step();
      } catch (const StaleHandle&) {
        if (!prepare_retry(tries)) throw;
      }
    }
  }

 private:
  [[nodiscard]] bool prepare_retry(int tries) const;
  [[nodiscard]] Descriptor open_path(std::string path, int flags) const;
  [[nodiscard]] Descriptor open_nearest_folder(std::string& path) const;
  Handle descend(std::string_view folder, const mode_t* mode);
  Handle open_root(const mode_t* mode);
  Handle open_child(const Descriptor& parent, std::string_view folder, const mode_t* mode);

  std::string root_;  ///< Ends in '/'.
  SharedWith group_;
  mutable std::once_flag kind_found_;
  mutable std::optional<FileSystemKind> kind_;
  std::mutex mkdir_mutex_;
  mutable LruCache<std::string, const Descriptor, 64> cache_;
};

/// A key's last name, as the *at() calls want it.
std::string leaf_of(std::string_view key);

}  // namespace railyard::posix
