#include "store/posix/folder_tree.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "base/error.hpp"
#include "base/path.hpp"

namespace railyard::posix {
namespace {

constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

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
  if (const Descriptor above(::open(parent.c_str(), folder_flags)); above) above.sync(parent);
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

Descriptor FolderTree::open_to_read(std::string_view key, int flags) const {
  std::string path = path_of(key);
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
  Descriptor root(::open(root_.c_str(), folder_flags));
  if (!root && errno == ENOENT) {
    if (mode == nullptr) return nullptr;
    make_with_parents(path_of(""), *mode, group_);
    root = Descriptor(::open(root_.c_str(), folder_flags));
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
  Descriptor child = open();
  if (!child && errno == ENOENT) {
    if (mode == nullptr) return nullptr;
    // On a parallel file system even a failing mkdir locks the parent, so only one thread tries it.
    const std::lock_guard lock(mkdir_mutex_);
    child = open();
    if (!child) {
      if (!make_folder(parent.get(), name, *mode, group_, path_of(folder))) {
        fail_errno(errno, "create the folder", path_of(folder));
      }
      child = open();
    }
  }
  if (!child && (errno == ENOTDIR || errno == ELOOP)) {
    fail(ErrorKind::conflict,
         "{} must be a folder, but a file or a symbolic link is there; move it away",
         path_of(folder));
  }
  if (!child) fail_errno(errno, "open the folder", path_of(folder));
  return cache_.add(std::string(folder), std::make_shared<const Descriptor>(std::move(child)));
}

void FolderTree::sync(std::string_view folder) {
  const Handle handle = find(folder);
  if (!handle) fail_errno(ENOENT, "sync", path_of(folder));
  handle->sync(path_of(folder));
}

}  // namespace railyard::posix
