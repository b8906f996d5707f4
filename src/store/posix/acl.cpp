#include "store/posix/acl.hpp"

#include <endian.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <cstring>

#include "base/error.hpp"
#include "base/units.hpp"
#include "store/archive_spec.hpp"

namespace railyard::posix {

std::uint32_t mode_without_acl(std::uint32_t mode, const std::string& path, int folder,
                               const char* name) {
  // With an empty mask, the kernel does not look at the ACL.
  if ((mode & S_IRWXG) == 0) return mode;

  const std::string reachable =
      path.size() < PATH_MAX
          ? path
          : fmt::format("/proc/self/fd/{}{}{}", folder, *name != '\0' ? "/" : "", name);
  ssize_t size = ::getxattr(reachable.c_str(), access_acl_name, nullptr, 0);
  std::string acl(size > 0 ? XATTR_SIZE_MAX : 0, '\0');
  if (size > 0) size = ::getxattr(reachable.c_str(), access_acl_name, acl.data(), acl.size());
  // If the file has gone, reading it will say so.
  if (size < 0 && errno != ENODATA && errno != ENOTSUP && errno != ENOENT)
    fail_errno(errno, "read the ACL of", path);
  if (size <= 0) return mode;

  // A named user or group may have fewer rights than the class that it would now fall in.
  const std::uint32_t mask = mode >> 3 & S_IRWXO;
  std::uint32_t group = mask;
  std::uint32_t others = mode & S_IRWXO;
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header);
       at + sizeof entry <= static_cast<std::size_t>(size); at += sizeof entry) {
    std::memcpy(&entry, &acl[at], sizeof entry);
    const std::uint32_t tag = le16toh(entry.e_tag);
    const std::uint32_t rights = le16toh(entry.e_perm) & mask;
    if (tag == ACL_GROUP_OBJ || tag == ACL_USER) group &= rights;
    if (tag == ACL_USER || tag == ACL_GROUP) others &= rights;
  }
  return (mode & ~(S_IRWXG | S_IRWXO)) | group << 3 | others;
}

std::string encode_acl(std::initializer_list<std::pair<std::uint16_t, std::uint16_t>> entries) {
  std::string acl;
  const auto add = [&](const auto& part) {
    acl.append(reinterpret_cast<const char*>(&part), sizeof part);
  };
  add(posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
  for (const auto& [tag, rights] : entries)
    add(posix_acl_xattr_entry{htole16(tag), htole16(rights), ~0U});
  return acl;
}

// The ACL is in XDR, as in RFC 7530: a count, and for each entry a type, flags, rights and a name.
bool nfs4_acl_names_anyone(std::string_view acl) {
  constexpr std::size_t word = sizeof(std::uint32_t);
  for (std::size_t at = word; at + 4 * word <= acl.size();) {
    std::uint32_t length = 0;
    std::memcpy(&length, &acl[at + 3 * word], word);
    const std::string_view who = acl.substr(at + 4 * word, be32toh(length));
    if (who != "OWNER@" && who != "GROUP@" && who != "EVERYONE@") return true;
    at += 4 * word + divide_up(who.size(), word) * word;
  }
  return false;
}

}  // namespace railyard::posix
