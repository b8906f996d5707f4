#include "store/posix/group_access.hpp"

#include <grp.h>
#include <linux/posix_acl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/archive_spec.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/folder_tree.hpp"

namespace railyard::posix {
namespace {

constexpr mode_t shared_folder_mode = S_ISGID | 0770;

// An entry lists every member, so it has no fixed size.
template <class LookUp>
std::optional<std::pair<gid_t, std::string>> find_group(const LookUp& look_up) {
  for (std::vector<char> room(16 * kib);; room.resize(4 * room.size())) {
    struct group entry{};
    struct group* found = nullptr;
    if (look_up(&entry, room.data(), room.size(), &found) == ERANGE) continue;
    if (found == nullptr) return std::nullopt;
    return std::pair(entry.gr_gid, std::string(entry.gr_name));
  }
}

bool is_shared(const Descriptor& folder, gid_t group) {
  struct stat status{};
  return ::fstat(folder.get(), &status) == 0 && status.st_gid == group &&
         (status.st_mode & 07777) == shared_folder_mode;
}

void set_default_acl(const Descriptor& folder) {
  const std::string acl = encode_acl({{ACL_USER_OBJ, 7}, {ACL_GROUP_OBJ, 7}, {ACL_OTHER, 0}});
  // Errors are ignored: not every file system has ACLs, and the modes do nearly as well.
  ::fsetxattr(folder.get(), default_acl_name, acl.data(), acl.size(), 0);
}

}  // namespace

gid_t group_id(const std::string& name) {
  const auto found = find_group([&](auto... rest) { return ::getgrnam_r(name.c_str(), rest...); });
  if (found) return found->first;
  const auto number = parse_unsigned(name);
  if (!number || *number >= static_cast<gid_t>(-1)) {
    fail(ErrorKind::invalid, "there is no group '{}'; 'id' lists yours", name);
  }
  return static_cast<gid_t>(*number);
}

std::string group_name(gid_t group) {
  const auto found = find_group([&](auto... rest) { return ::getgrgid_r(group, rest...); });
  return found ? found->second : std::to_string(group);
}

void share_folder(const Descriptor& folder, gid_t group, std::string_view path) {
  // A folder that is already shared is left as it is: it may belong to another user, and then
  // cannot be changed.
  if (!is_shared(folder, group) && (::fchown(folder.get(), static_cast<uid_t>(-1), group) != 0 ||
                                    ::fchmod(folder.get(), shared_folder_mode) != 0)) {
    if (errno != EPERM) fail_errno(errno, "set the group of", path);
    fail(ErrorKind::denied,
         "cannot give {} to the group {}; that takes a member of the group who owns the folder",
         path, group_name(group));
  }
  set_default_acl(folder);
}

void claim_folder(const std::string& path, gid_t group) {
  const FolderTree::Handle folder = FolderTree(path, group).make("");
  std::error_code unreadable;
  if (!is_shared(*folder, group) && !std::filesystem::is_empty(path, unreadable)) {
    fail(ErrorKind::conflict,
         "will not give {} to the group {}, as it is not empty; name a new folder", path,
         group_name(group));
  }
  share_folder(*folder, group, path);
}

void share_file(const Descriptor& file, mode_t mode, std::string_view path) {
  const mode_t owners = mode & S_IRWXU;
  if (::fchmod(file.get(), owners | owners >> 3) != 0) fail_errno(errno, "set the mode of", path);
}

}  // namespace railyard::posix
