#include "store/posix/archive.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/access.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/file_system_kind.hpp"
#include "store/posix/read_sized.hpp"

namespace railyard::posix {
namespace {

// Other names hold what belongs to one file system or one site: Lustre's layouts, overlayfs's
// marks, SELinux's labels.
bool is_archived(std::string_view name) {
  return (name.starts_with("user.") && !name.starts_with("user.railyard.")) ||
         name == access_acl_name || name == default_acl_name || name == nfs4_acl_name ||
         name == capability_name;
}

// Nothing if there is no such value. If the file has gone or may not be read, reading its content
// will say so.
std::optional<std::string> read_value(const auto& call, std::string_view path) {
  SizedRead read = read_sized(call);
  const int code = read.error;
  if (code == 0) return std::move(read.bytes);
  if (code != ENODATA && code != ENOENT && code != EACCES && !is_refusal_of_attribute(code))
    fail_errno(code, "read the extended attributes of", path);
  return std::nullopt;
}

std::vector<ExtendedAttribute> read_all(const auto& list, const auto& get, std::string_view path) {
  std::vector<ExtendedAttribute> found;
  const std::string names = read_value(list, path).value_or("");
  for (const std::string_view piece : split(names, '\0')) {
    if (!is_archived(piece)) continue;
    const std::string name(piece);
    auto value = read_value(
        [&](char* room, std::size_t size) { return get(name.c_str(), room, size); }, path);
    if (value && (name != nfs4_acl_name || nfs4_acl_names_anyone(*value)))
      found.push_back({name, std::move(*value)});
  }
  std::ranges::sort(found, {}, &ExtendedAttribute::name);
  return found;
}

std::vector<ExtendedAttribute> read_all(const Descriptor& file, std::string_view path) {
  return read_all([&](auto... rest) { return ::flistxattr(file.get(), rest...); },
                  [&](auto... rest) { return ::fgetxattr(file.get(), rest...); }, path);
}

// Takes the result of a call that sets metadata. EINVAL is for an id that this namespace or server
// cannot map, and ENOSPC for more than fits beside an inode.
void check(int result, const FileSpec& file, Metadata kind, std::string_view path) {
  if (result == 0) return;
  const int code = errno;
  if (!is_refusal_of_attribute(code) && code != EACCES && code != EINVAL && code != E2BIG &&
      code != ERANGE && code != ENOSPC)
    fail_errno(code, "set the owner or the attributes of", path);
  file.archive->on_refusal(kind, describe_errno(code));
}

void set(const Descriptor& output, const ExtendedAttribute& attribute, const FileSpec& file,
         std::string_view path) {
  const auto& [name, value] = attribute;
  // The file API stores attributes under any name.
  if (!is_archived(name))
    return file.archive->on_refusal(kind_of(attribute), name + " is no name that is copied");
  check(::fsetxattr(output.get(), name.c_str(), value.data(), value.size(), 0), file,
        kind_of(attribute), path);
}

// In two calls, as a user may be allowed the group but not the owner.
void set_owner(const struct stat& status, const FileSpec& file, std::string_view path,
               const auto& chown) {
  constexpr std::uint32_t as_it_is = Attributes::unknown;
  const Attributes wanted = file.attributes.value_or(Attributes{});
  if (wanted.group != as_it_is && wanted.group != status.st_gid)
    check(chown(as_it_is, wanted.group), file, Metadata::group, path);
  if (wanted.owner != as_it_is && wanted.owner != status.st_uid)
    check(chown(wanted.owner, as_it_is), file, Metadata::owner, path);
}

}  // namespace

std::vector<ExtendedAttribute> read_extended_attributes(const FolderTree& tree,
                                                        std::string_view key) {
  const std::string path = tree.path_of(key);
  const Descriptor far = path.size() < PATH_MAX ? Descriptor() : tree.open_to_read(key, O_PATH);
  const std::string reachable = far ? fmt::format("/proc/self/fd/{}", far.get()) : path;
  return read_all([&](auto... rest) { return ::listxattr(reachable.c_str(), rest...); },
                  [&](auto... rest) { return ::getxattr(reachable.c_str(), rest...); }, path);
}

void set_owner_and_attributes(const Descriptor& output, const FileSpec& file,
                              std::string_view path) {
  const std::vector<ExtendedAttribute>& wanted = file.archive->extended_attributes;
  const struct stat status = status_of(output, path);
  // The mode's rights must not pass to another group, or from an ACL's mask to the group. And the
  // owner needs the right to write in order to set an attribute.
  const mode_t closed = S_ISDIR(status.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
  const std::vector<ExtendedAttribute> present = read_all(output, path);
  const Attributes& source = file.attributes.value();
  const bool differs = present != wanted || status.st_gid != source.group;
  if (differs && source.mode != Attributes::unknown && (status.st_mode & 0777) != closed)
    ::fchmod(output.get(), closed);

  set_owner(status, file, path, [&](auto... ids) { return ::fchown(output.get(), ids...); });
  for (const ExtendedAttribute& old : present) {
    // An NFSv4 file always has an ACL.
    if (old.name == nfs4_acl_name || (!differs && kind_of(old) == Metadata::acl)) continue;
    const bool is_replaced = kind_of(old) != Metadata::acl &&
                             std::ranges::count(wanted, old.name, &ExtendedAttribute::name) > 0;
    if (!is_replaced && ::fremovexattr(output.get(), old.name.c_str()) != 0 && errno != ENODATA)
      check(-1, file, kind_of(old), path);
  }
  // A new owner has cleared the capabilities.
  if (!differs && status.st_uid == source.owner) return;
  for (const ExtendedAttribute& attribute : wanted) {
    if (differs ? kind_of(attribute) != Metadata::acl : attribute.name == capability_name)
      set(output, attribute, file, path);
  }
}

void set_acls(const Descriptor& output, const FileSpec& file, std::string_view path) {
  for (const ExtendedAttribute& attribute : file.archive->extended_attributes) {
    if (kind_of(attribute) != Metadata::acl) continue;
    if (status_of(output, path).st_gid == file.attributes.value().group) {
      set(output, attribute, file, path);
    } else {
      file.archive->on_refusal(Metadata::acl, "it would give its group's rights to another group");
    }
  }
}

void limit_to_source(const Descriptor& output, const FileSpec& folder, std::string_view path) {
  const struct stat status = status_of(output, path);
  const Attributes& source = folder.attributes.value();
  const std::vector<ExtendedAttribute> present = read_all(output, path);
  const std::vector<ExtendedAttribute>& wanted = folder.archive->extended_attributes;
  const auto acl = std::ranges::find_if(present, is_access_acl);
  const bool has_sources_acl = acl != present.end() && status.st_gid == source.group &&
                               std::ranges::find(wanted, *acl) != wanted.end();
  const mode_t allowed = has_sources_acl ? 0777 : mode_in_group(source, status.st_gid) & 0777;
  const mode_t mode = (status.st_mode & (allowed | 07000)) | S_IRWXU;
  // The mode comes first, or the rights of the ACL's mask would pass to the group.
  if (mode != (status.st_mode & 07777) && ::fchmod(output.get(), mode) != 0) return;
  if (acl != present.end() && !has_sources_acl) ::fremovexattr(output.get(), access_acl_name);
}

void set_owner_of_link(const Descriptor& folder, const std::string& name, const FileSpec& link,
                       std::string_view path) {
  struct stat status{};
  if (::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0)
    fail_on_handle(errno, "look at", path);
  set_owner(status, link, path, [&](auto... ids) {
    return ::fchownat(folder.get(), name.c_str(), ids..., AT_SYMLINK_NOFOLLOW);
  });
}

bool replace_with_hard_link(FolderTree& tree, std::string_view from, const FileSpec& to,
                            const std::string& temporary) {
  const std::string path = tree.path_of(to.key);
  const auto source = tree.find(parent_of(from));
  // Another node may have just replaced the file, and this one must not link the old one.
  if (source && !tree.kind().is_local()) refresh_status(source->get(), "", 0);
  const Descriptor first =
      source ? tree.open_in(*source, parent_of(from), leaf_of(from), O_PATH) : Descriptor();
  if (!first) throw TransferStateLost(path);
  if (!tree.kind().is_local()) refresh_status(first.get(), "", 0);
  const struct stat status = status_of(first, path);
  if (!S_ISREG(status.st_mode) || static_cast<std::uint64_t>(status.st_size) != to.size)
    throw TransferStateLost(path);

  const auto folder = tree.make(parent_of(to.key));
  if (::linkat(source->get(), leaf_of(from).c_str(), folder->get(), temporary.c_str(), 0) != 0) {
    const int code = errno;
    if (code == ENOENT) throw TransferStateLost(path);
    if (code != EXDEV && code != EMLINK && !is_refusal_of_attribute(code))
      fail_errno(code, "create the hard link", path);
    to.archive->on_refusal(Metadata::hard_link, describe_errno(code));
    return false;
  }
  // A rename onto another name of the same file succeeds, and leaves both.
  const auto remove_temporary = [&] { ::unlinkat(folder->get(), temporary.c_str(), 0); };
  try {
    rename_into_place(*folder, temporary, to.key, path);
  } catch (const Error&) {
    remove_temporary();
    throw;
  }
  remove_temporary();
  return true;
}

}  // namespace railyard::posix
