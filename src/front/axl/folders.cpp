#include "front/axl/folders.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <set>

#include "base/codec.hpp"
#include "front/axl/failure.hpp"
#include "front/axl/files.hpp"
#include "fs/internal.hpp"

namespace railyard::axl {
namespace {

namespace fs = std::filesystem;

using Folders = std::vector<std::string>;

Folders decode_folders(const std::string& bytes) {
  return railyard::decode<Folders>(bytes, "a rank's folders");
}

Folders missing_folders(const std::vector<FileList>& files_of_ranks, bool may_make) {
  std::set<fs::path> seen;
  Folders missing;
  for (const FileList& file_list : files_of_ranks) {
    for (const FilePair& file : file_list) {
      if (is_s3(file.destination)) continue;
      fs::path folder = fs::path(file.destination).parent_path();
      for (; seen.insert(folder).second; folder = folder.parent_path()) {
        if (::access(folder.c_str(), F_OK) == 0) break;
        if (!may_make) refuse("{} does not exist; make it, or unset AXL_MKDIR", folder.native());
        if (::access(folder.parent_path().c_str(), X_OK) == 0)
          internal::require_outside_versions(folder.native());
        missing.push_back(folder);
      }
    }
  }
  return missing;
}

// Assigns each folder to the first rank that needs it, since it may be local to that rank's node.
std::vector<std::string> without_repeats(std::vector<std::string> lists) {
  std::set<std::string> taken;
  for (std::string& list : lists) {
    Folders folders = decode_folders(list);
    std::erase_if(folders, [&](const std::string& folder) { return !taken.insert(folder).second; });
    list = railyard::encode(folders);
  }
  return lists;
}

// The parent may still be missing, if the rank that created it did so on another node's local disk.
void make_folder(const fs::path& folder) {
  if (::access(folder.parent_path().c_str(), F_OK) != 0 && errno == ENOENT) {
    make_folder(folder.parent_path());
  }
  std::error_code error;
  fs::create_directory(folder, error);
  if (error) {
    refuse("cannot create the folder {}: {}; check the path", folder.native(), error.message());
  }
  sync_folder_of(folder);
}

}  // namespace

void prepare_folders(const Group& group, const std::vector<FileList>& files_of_ranks,
                     bool may_make) {
  std::string missing;
  agree(group, [&] { missing = railyard::encode(missing_folders(files_of_ranks, may_make)); });

  std::map<std::ptrdiff_t, Folders> by_depth;
  for (std::string& folder :
       decode_folders(group.scatter(without_repeats(group.gather(missing))))) {
    by_depth[std::ranges::count(folder, '/')].push_back(std::move(folder));
  }
  for (std::ptrdiff_t depth = 1; !group.all(by_depth.empty()); by_depth.erase(depth++)) {
    agree(group, [&] { std::ranges::for_each(by_depth[depth], make_folder); });
  }
}

}  // namespace railyard::axl
