#include "store/posix/acl.hpp"

#include <endian.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"
#include "store/archive_spec.hpp"
#include "store/posix/read_sized.hpp"

namespace railyard::posix {
namespace {

struct Nfs4Entry {
  bool allows = false;
  bool denies = false;
  std::uint32_t rights = 0;  ///< As in a mode's bits for others.
  std::string_view who;
  std::uint32_t rights_for_new_files = 0;

  [[nodiscard]] bool is_named() const {
    return who != "OWNER@" && who != "GROUP@" && who != "EVERYONE@";
  }
};

// The ACL is in XDR, as in RFC 7530: a count, and for each entry a type, flags, rights and a name.
std::vector<Nfs4Entry> nfs4_entries(std::string_view acl) {
  constexpr std::size_t word = sizeof(std::uint32_t);
  constexpr std::uint32_t file_inherit = 0x1;
  constexpr std::uint32_t inherit_only = 0x8;
  constexpr std::uint32_t read_data = 0x1;
  constexpr std::uint32_t write_data = 0x2;
  constexpr std::uint32_t execute = 0x20;
  std::vector<Nfs4Entry> entries;
  std::array<std::uint32_t, 4> words{};
  for (std::size_t at = word; at + sizeof words <= acl.size();) {
    std::memcpy(words.data(), &acl[at], sizeof words);
    for (std::uint32_t& each : words) each = be32toh(each);
    const auto [type, flags, mask, length] = words;
    const std::uint32_t rights = ((mask & read_data) != 0 ? 4U : 0U) |
                                 ((mask & write_data) != 0 ? 2U : 0U) |
                                 ((mask & execute) != 0 ? 1U : 0U);
    entries.push_back({type == 0, type == 1, (flags & inherit_only) != 0 ? 0 : rights,
                       acl.substr(at + sizeof words, length),
                       (flags & file_inherit) != 0 ? rights : 0});
    at += sizeof words + divide_up(entries.back().who.size(), word) * word;
  }
  return entries;
}

// A server may show the rights of named users in the group's bits, and never shows what they are
// denied.
std::uint32_t mode_without_nfs4_acl(std::uint32_t mode, std::string_view acl) {
  if (!nfs4_acl_names_anyone(acl)) return mode;
  std::uint32_t group = 0;
  std::uint32_t others = S_IRWXO;
  for (const Nfs4Entry& entry : nfs4_entries(acl)) {
    if (entry.allows && (entry.who == "GROUP@" || entry.who == "EVERYONE@")) group |= entry.rights;
    if (entry.denies && (entry.is_named() || entry.who == "GROUP@")) others &= ~entry.rights;
  }
  return mode & (~(S_IRWXG | S_IRWXO) | (group & others) << 3 | others);
}

bool is_inherited_nfs4_acl(std::string_view acl, std::string_view of_folder) {
  const std::vector<Nfs4Entry> above = nfs4_entries(of_folder);
  return std::ranges::all_of(nfs4_entries(acl), [&](const Nfs4Entry& entry) {
    std::uint32_t inherited = 0;
    for (const Nfs4Entry& other : above) {
      if (other.allows && other.who == entry.who) inherited |= other.rights_for_new_files;
    }
    return !entry.allows || !entry.is_named() || (entry.rights & ~inherited) == 0;
  });
}

// Clears the rights that a mode sets, in a POSIX ACL that has a mask.
std::string without_mode(std::string acl) {
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= acl.size();
       at += sizeof entry) {
    std::memcpy(&entry, &acl[at], sizeof entry);
    const std::uint32_t tag = le16toh(entry.e_tag);
    if (tag == ACL_USER_OBJ || tag == ACL_MASK || tag == ACL_OTHER) entry.e_perm = 0;
    std::memcpy(&acl[at], &entry, sizeof entry);
  }
  return acl;
}

}  // namespace

std::uint32_t mode_without_acl(std::uint32_t mode, const std::string& path, int folder,
                               const char* name) {
  // With an empty mask, the kernel does not look at the ACL.
  if ((mode & S_IRWXG) == 0) return mode;

  const std::string reachable =
      path.size() < PATH_MAX
          ? path
          : fmt::format("/proc/self/fd/{}{}{}", folder, *name != '\0' ? "/" : "", name);
  std::string acl;
  // Returns false if the file system has no such kind of ACL.
  const auto read = [&](const char* kind) {
    auto [bytes, code] = read_sized([&](char* room, std::size_t size) {
      return ::getxattr(reachable.c_str(), kind, room, size);
    });
    // If the file has gone, reading it will say so.
    if (code != 0 && code != ENODATA && code != ENOTSUP && code != ENOENT)
      fail_errno(code, "read the ACL of", path);
    acl = std::move(bytes);
    return code != ENOTSUP;
  };
  if (!read(access_acl_name)) return read(nfs4_acl_name) ? mode_without_nfs4_acl(mode, acl) : mode;
  if (acl.empty()) return mode;

  // A named user or group may have fewer rights than the class that it would now fall in.
  const std::uint32_t mask = mode >> 3 & S_IRWXO;
  std::uint32_t group = mask;
  std::uint32_t others = mode & S_IRWXO;
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= acl.size();
       at += sizeof entry) {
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

bool nfs4_acl_names_anyone(std::string_view acl) {
  return std::ranges::any_of(nfs4_entries(acl), &Nfs4Entry::is_named);
}

bool has_only_inherited_rights(const std::vector<ExtendedAttribute>& of_file,
                               const std::function<std::vector<ExtendedAttribute>()>& of_folder) {
  return std::ranges::all_of(of_file, [&](const ExtendedAttribute& own) {
    if (!is_access_acl(own)) return own.name != capability_name;
    return std::ranges::any_of(of_folder(), [&](const ExtendedAttribute& above) {
      return own.name == nfs4_acl_name
                 ? above.name == nfs4_acl_name && is_inherited_nfs4_acl(own.value, above.value)
                 : above.name == default_acl_name &&
                       without_mode(own.value) == without_mode(above.value);
    });
  });
}

}  // namespace railyard::posix
