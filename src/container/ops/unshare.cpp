// Ranks that write one file together must all write the same copy of it. So each of them:
//
//   1. Copies the file, and links its copy to one agreed name, unless that is taken.
//   2. Makes a link of its own to whichever copy has the agreed name.
//   3. If the path still leads to the version, renames that link to the path.
//   4. Removes the agreed name. A copy that takes it later fails the test of step 3.

#include "container/ops/unshare.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "store/posix/file_copy.hpp"
#include "transfer/plan.hpp"

namespace railyard {
namespace {

namespace fs = std::filesystem;

constexpr int max_links_followed = 40;

bool is_stored(const fs::path& path) {
  return path.native().find(fmt::format("/{}", layout::data)) != std::string::npos;
}

fs::path in_real_folder(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(path.parent_path(), error) / path.filename();
}

// Whether this is a hard link to a version's file, in any container above it. A link that has been
// renamed is recognized by being read-only.
bool is_hard_link_to_version(const fs::path& named) {
  std::error_code error;
  const fs::file_status status = fs::status(named, error);
  if (!fs::is_regular_file(status) || fs::hard_link_count(named, error) == 1) return false;
  const bool is_read_only = (status.permissions() & fs::perms::owner_write) == fs::perms::none;
  for (fs::path root = named; root != root.parent_path();) {
    root = root.parent_path();
    const fs::path within = layout::hidden_files / named.lexically_relative(root);
    for (fs::directory_iterator version(root / layout::data, error);
         version != fs::directory_iterator(); version.increment(error)) {
      if (is_read_only || fs::equivalent(version->path() / within, named, error)) return true;
    }
  }
  return false;
}

void replace_link(const fs::path& named) {
  std::error_code error;
  const Descriptor stored(::open(named.c_str(), O_RDONLY | O_CLOEXEC));
  // A link that leads nowhere would let a write make a file among the version's.
  if (!stored && errno == ENOENT) return void(fs::remove(named, error));
  struct stat original{};
  if (!stored || ::fstat(stored.get(), &original) != 0) fail_errno(errno, "read", named.native());
  // Whoever may change neither the file nor its folder can only mean to read it.
  if (::access(named.c_str(), W_OK) != 0 && ::access(named.parent_path().c_str(), W_OK) != 0)
    return;
  // Another rank's copy may be what was opened.
  if (!is_link_to_version(named)) return;
  const auto is_still_linked = [&] {
    struct stat now{};
    return ::stat(named.c_str(), &now) == 0 && now.st_dev == original.st_dev &&
           now.st_ino == original.st_ino;
  };
  // The lock only saves the other ranks from making copies, so a file system with no locks will do.
  ::flock(stored.get(), LOCK_EX);
  if (!is_still_linked()) return;

  const fs::path agreed =
      named.parent_path() /
      (".copy-" + short_digest(fmt::format("{} {} {}", named.filename().native(), original.st_ino,
                                           original.st_mtim.tv_nsec)));
  const fs::path own = posix::temporary_beside(named);
  const fs::path shared = posix::temporary_beside(named);
  posix::copy_file(named, own);
  fs::create_hard_link(own, agreed, error);
  fs::create_hard_link(agreed, shared, error);
  const fs::path& chosen = error ? own : shared;
  std::error_code failure;
  if (is_still_linked()) fs::rename(chosen, named, failure);
  for (const fs::path& name : {own, shared, agreed}) fs::remove(name, error);
  if (failure) fail_errno(failure.value(), "replace the link", named.native());
}

void unshare_file(fs::path named) {
  std::error_code error;
  for (int links = 0; links < max_links_followed; ++links) {
    if (is_link_to_version(named)) return replace_link(named);
    const fs::path target = fs::read_symlink(named, error);
    if (error) return;
    named = in_real_folder(named.parent_path() / target);
  }
}

bool is_inside_container(fs::path folder) {
  std::error_code error;
  while (folder != folder.parent_path()) {
    folder = folder.parent_path();
    if (fs::exists(folder / layout::data, error)) return true;
  }
  return false;
}

}  // namespace

bool is_link_to_version(const fs::path& named) {
  std::error_code error;
  const fs::path target = fs::read_symlink(named, error);
  return error ? is_hard_link_to_version(named)
               : is_stored(in_real_folder(named.parent_path() / target));
}

void unshare_from_version(std::string_view path) {
  std::error_code error;
  const fs::path named = in_real_folder(fs::absolute(path, error));
  if (is_stored(named)) {
    fail(ErrorKind::invalid, "{} is part of a version; route the name that the application gave it",
         path);
  }
  if (!fs::is_directory(named, error)) return unshare_file(named);
  const fs::path folder = fs::canonical(named, error);
  if (error || !is_inside_container(folder) || fs::exists(folder / layout::home, error)) return;
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(folder, error);
       entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (!is_stored(entry->path())) files.push_back(entry->path());
  }
  for (const fs::path& file : files) unshare_file(file);
}

}  // namespace railyard
