// What --archive keeps of a file, beyond its mode and time.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "store/extended_attribute.hpp"

namespace railyard {

enum class Metadata : std::uint8_t { owner, group, acl, extended_attribute, hard_link };

/// The most that one file's extended attributes may hold together.
inline constexpr std::size_t max_extended_attribute_bytes = mib;

inline constexpr const char* access_acl_name = "system.posix_acl_access";
inline constexpr const char* default_acl_name = "system.posix_acl_default";
inline constexpr const char* nfs4_acl_name = "system.nfs4_acl";
inline constexpr const char* capability_name = "security.capability";

/// Whether the attribute says who may use the file itself.
inline bool is_access_acl(const ExtendedAttribute& attribute) {
  return attribute.name == access_acl_name || attribute.name == nfs4_acl_name;
}

inline Metadata kind_of(const ExtendedAttribute& attribute) {
  return is_access_acl(attribute) || attribute.name == default_acl_name
             ? Metadata::acl
             : Metadata::extended_attribute;
}

/// Asks a store to give a file its owner, its group and exactly these extended attributes.
struct ArchiveSpec {
  std::vector<ExtendedAttribute> extended_attributes;
  /// Is told of what the file system or the user's rights do not allow, and why. That is no error.
  std::function<void(Metadata, std::string_view cause)> on_refusal;
};

}  // namespace railyard
