#include "store/posix/folder_tree.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <thread>

#include "base/error.hpp"
#include "base/path.hpp"
#include "store/posix/name_error.hpp"
#include "store/posix/walk.hpp"

namespace railyard::posix {
namespace {

constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

// DAOS's dfuse caches absence for 1 to 5 s by default.
constexpr Duration max_cached_absence = 60s;
constexpr Duration absence_poll_interval = 20ms;
// Linux's file times advance in ticks of 1 to 10 ms.
constexpr Duration max_tick = 20ms;

// False, with errno set, if it neither exists nor can be made.
bool make_folder(int parent, const std::string& name, mode_t mode, SharedWith group,
                 std::string_view path) {
  if (::mkdirat(parent, name.c_str(), group ? 0770 : mode) != 0) return errno == EEXIST;
  if (!group) return true;
  const Descriptor made(::openat(parent, name.c_str(), folder_flags | O_NOFOLLOW));
  if (made) share_folder(made, *group, path);
  return static_cast<bool>(made);
}

// Like mkdir -p, and durable.
void make_with_parents(const std::string& path, mode_t mode, SharedWith group) {
  const std::string parent(parent_of(path));
  if (::access(parent.c_str(), F_OK) != 0 && errno == ENOENT) {
    make_with_parents(parent, 0777, group);
  }
  if (!make_folder(AT_FDCWD, path, mode, group, path)) fail_errno(errno, "create", path);
  // A parent that may be written but not read cannot be opened, and so is not synced.
  if (const Descriptor above(::open(parent.c_str(), folder_flags)); above)
    sync_folder(above, parent);
}

}  // namespace

std::string leaf_of(std::string_view key) { return std::string(name_in_parent(key)); }

FolderTree::FolderTree(std::string root, SharedWith group) : root_(std::move(root)), group_(group) {
  if (!root_.ends_with('/')) root_ += '/';
}

std::string FolderTree::path_of(std::string_view key) const {
  std::string path = root_;
  path += key;
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

const FileSystemKind& FolderTree::kind() const {
  std::call_once(kind_found_, [&] { kind_.emplace(root_); });
  return kind_.value();  // NOLINT(bugprone-unchecked-optional-access)
}

// The kernel may go on giving out a removed name from its cache, so the pauses grow to seconds.
bool FolderTree::prepare_retry(int tries) const {
  constexpr int max_tries = 14;
  clear_cache();
  if (tries == max_tries) return false;
  std::this_thread::sleep_for(1ms * (1 << (tries - 1)));
  return true;
}

// Opening a folder makes NFS ask whether it has changed, and if so forget which names it lacks.
// `path` becomes the name that is missing from the folder.
Descriptor FolderTree::open_nearest_folder(std::string& path) const {
  for (;; path = parent_of(path)) {
    Descriptor folder = open_path(std::string(parent_of(path)), O_RDONLY | O_DIRECTORY);
    if (folder || errno != ENOENT || parent_of(path).size() <= 1) return folder;
  }
}

Descriptor FolderTree::open_to_read(std::string_view key, int flags) const {
  Descriptor file = open_path(path_of(key), flags);
  if (file || errno != ENOENT) return file;
  if (kind().is_local()) {
    errno = ENOENT;
    return file;
  }
  std::string missing = path_of(key);
  static_cast<void>(open_nearest_folder(missing));
  return open_path(path_of(key), flags);
}

Descriptor FolderTree::open_newest(std::string_view key, int flags) const {
  for (Duration waited{};; waited += absence_poll_interval) {
    Descriptor file = open_to_read(key, flags);
    if (file || errno != ENOENT || !kind().is_fuse()) return file;
    std::string missing = path_of(key);
    Descriptor folder = open_nearest_folder(missing);
    bool is_listed = false;
    try {
      if (folder) {
        read_folder(std::move(folder), parent_of(missing), [&](std::string_view name, auto) {
          is_listed = is_listed || name == name_in_parent(missing);
        });
      }
    } catch (const StaleHandle&) {
      if (waited < max_cached_absence) continue;
      throw;
    }
    struct stat status{};
    const bool is_link =
        is_listed && ::lstat(missing.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
    if (!is_listed || is_link) {
      errno = ENOENT;
      return file;
    }
    if (waited >= max_cached_absence) {
      fail(ErrorKind::unavailable,
           "{} is listed, but cannot be opened; mount its file system with less caching", missing);
    }
    std::this_thread::sleep_for(absence_poll_interval);
  }
}

Descriptor FolderTree::open_in(const Descriptor& handle, std::string_view folder,
                               const std::string& name, int flags) const {
  const auto open = [&] {
    return Descriptor(::openat(handle.get(), name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC));
  };
  const bool is_local = kind().is_local();
  if (Descriptor file = open(); file || errno != ENOENT || is_local) return file;
  static_cast<void>(open_newest(std::string(folder) + name, O_PATH | O_NOFOLLOW));
  return open();
}

Descriptor FolderTree::open_path(std::string path, int flags) const {
  Descriptor above;
  const auto base = [&] { return above ? above.get() : AT_FDCWD; };
  while (path.size() >= PATH_MAX) {
    const std::size_t cut = path.rfind('/', PATH_MAX - 1);
    above = Descriptor(::openat(base(), path.substr(0, cut).c_str(), O_PATH | O_CLOEXEC));
    if (!above) return {};
    path.erase(0, cut + 1);
  }
  return Descriptor(::openat(base(), path.c_str(), flags | O_CLOEXEC));
}

FolderTree::Handle FolderTree::make(std::string_view folder, mode_t mode) {
  return descend(folder, &mode);
}

FolderTree::Handle FolderTree::find(std::string_view folder) { return descend(folder, nullptr); }

FolderTree::Handle FolderTree::make_announced(std::string_view folder) {
  if (folder.empty() || !kind().is_nfs()) return make(folder);
  if (Handle found = find(folder)) return found;
  const Handle parent = make_announced(parent_of(folder));
  Handle made = make(folder);
  announce_change(*parent);
  return made;
}

// A node that looked between two changes in one tick of the server's clock would never notice the
// second. So the folder is touched until its change time has moved on.
void FolderTree::announce_change(const Descriptor& folder) const {
  struct stat before{};
  if (!kind().is_nfs() || ::fstat(folder.get(), &before) != 0) return;
  for (Duration waited{}; waited < max_tick; waited += 1ms) {
    struct stat after{};
    if (::futimens(folder.get(), nullptr) != 0 || ::fstat(folder.get(), &after) != 0 ||
        after.st_ctim.tv_nsec != before.st_ctim.tv_nsec ||
        after.st_ctim.tv_sec != before.st_ctim.tv_sec)
      return;
    std::this_thread::sleep_for(1ms);
  }
}

// NFS takes a change in the same tick as this node's own for its own. A mkdir that fails makes it
// forget the name. One that succeeds, as the folder has gone again, is undone.
void FolderTree::forget_absence(const Descriptor& parent, const std::string& name) const {
  if (kind().is_nfs() && ::mkdirat(parent.get(), name.c_str(), 0777) == 0)
    ::unlinkat(parent.get(), name.c_str(), AT_REMOVEDIR);
}

FolderTree::Handle FolderTree::descend(std::string_view folder, const mode_t* mode) {
  std::string_view reached = folder;
  Handle handle = cache_.find(reached);
  if (handle) return handle;
  if (const auto reason = validate_relative_path(folder)) {
    fail(ErrorKind::invalid, "cannot use {}: {}", path_of(folder), *reason);
  }
  while (!handle && !reached.empty()) handle = cache_.find(reached = parent_of(reached));

  const mode_t usual = 0777;
  const auto mode_here = [&] { return mode == nullptr || reached == folder ? mode : &usual; };
  if (!handle) handle = open_root(mode_here());
  while (handle && reached != folder) {
    reached = folder.substr(0, folder.find('/', reached.size()) + 1);
    handle = open_child(*handle, reached, mode_here());
  }
  return handle;
}

FolderTree::Handle FolderTree::open_root(const mode_t* mode) {
  const std::lock_guard lock(mkdir_mutex_);
  Descriptor root = open_to_read("", folder_flags);
  if (!root && errno == ENOENT) {
    if (mode == nullptr) return nullptr;
    make_with_parents(path_of(""), *mode, group_);
    root = open_newest("", folder_flags);
  }
  if (!root) fail_errno(errno, "open the folder", path_of(""));
  return cache_.add("", std::make_shared<const Descriptor>(std::move(root)));
}

FolderTree::Handle FolderTree::open_child(const Descriptor& parent, std::string_view folder,
                                          const mode_t* mode) {
  const std::string name = leaf_of(folder);
  const auto open = [&] {
    return Descriptor(::openat(parent.get(), name.c_str(), folder_flags | O_NOFOLLOW));
  };
  const auto open_surely = [&] { return open_in(parent, parent_of(folder), name, folder_flags); };
  // A mkdir finds out by itself whether the folder is really absent.
  Descriptor child = mode == nullptr ? open_surely() : open();
  if (!child && errno == ENOENT) {
    if (mode == nullptr) return nullptr;
    // On a parallel file system even a failing mkdir locks the parent, so only one thread tries it.
    const std::lock_guard lock(mkdir_mutex_);
    child = open();
    if (!child) {
      if (!make_folder(parent.get(), name, *mode, group_, path_of(folder))) {
        fail_on_name(errno, "create the folder", path_of(folder));
      }
      child = open_surely();
    }
  }
  if (!child && (errno == ENOTDIR || errno == ELOOP)) {
    fail(ErrorKind::conflict,
         "{} must be a folder, but a file or a symbolic link is there; move it away",
         path_of(folder));
  }
  if (!child) fail_on_name(errno, "open the folder", path_of(folder));
  return cache_.add(std::string(folder), std::make_shared<const Descriptor>(std::move(child)));
}

void FolderTree::sync_up_from(std::string_view folder) {
  for (; !folder.empty(); folder = parent_of(folder)) sync(folder);
  sync("");
}

void FolderTree::sync(std::string_view folder) {
  const Handle handle = find(folder);
  if (!handle) fail_errno(ENOENT, "sync", path_of(folder));
  sync_folder(*handle, path_of(folder));
}

}  // namespace railyard::posix
