#include "fs/mutation.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "data/extents.hpp"
#include "store/archive_spec.hpp"

namespace railyard::fs {
namespace {

/// The extents are in order, and do not overlap.
std::vector<Extent> extents_outside(const std::vector<Extent>& extents, const RangeSet& ranges) {
  if (extents.empty()) return {};
  const RangeSet spanned(extents.front().file_offset, extents.back().file_end());
  std::vector<Extent> kept;
  for (const auto& [from, to] : spanned.without(ranges))
    std::ranges::move(slice_extents(extents, from, to), std::back_inserter(kept));
  return kept;
}

void overwrite(std::vector<Extent>& extents, const std::vector<Extent>& fresh) {
  if (fresh.empty()) return;
  const auto first =
      std::ranges::upper_bound(extents, fresh.front().file_offset, {}, &Extent::file_end);
  const auto last =
      std::ranges::lower_bound(extents, fresh.back().file_end(), {}, &Extent::file_offset);
  const std::vector<Extent> old(std::make_move_iterator(first), std::make_move_iterator(last));
  RangeSet written;
  for (const Extent& extent : fresh) written.add(extent.file_offset, extent.file_end());
  std::vector<Extent> merged = extents_outside(old, written);
  merged.insert(merged.end(), fresh.begin(), fresh.end());
  std::ranges::sort(merged, {}, &Extent::file_offset);
  extents.insert(extents.erase(first, last), std::make_move_iterator(merged.begin()),
                 std::make_move_iterator(merged.end()));
}

void truncate(IndexEntry& file, const Mutation& mutation) {
  std::vector<Extent> kept;
  for (Extent& extent : file.extents) {
    const bool is_older = extent.key.ends_with(unpacked_suffix) ||
                          std::ranges::binary_search(mutation.objects_seen, extent.key);
    if (extent.file_end() <= mutation.size || !is_older) {
      kept.push_back(std::move(extent));
    } else if (extent.file_offset < mutation.size) {
      kept.push_back(extent.slice(0, mutation.size));
    }
  }
  file.extents = std::move(kept);
  std::uint64_t& size = file.entry.size;
  size = std::max({mutation.size, size == mutation.size_seen ? 0 : size,
                   file.extents.empty() ? 0 : file.extents.back().file_end()});
}

void setattr(Attributes& attributes, const Attributes& fresh) {
  if (fresh.mode != Attributes::unknown) attributes.mode = fresh.mode;
  if (fresh.owner != Attributes::unknown) attributes.owner = fresh.owner;
  if (fresh.group != Attributes::unknown) attributes.group = fresh.group;
  if (fresh.modified_ns != Attributes::unknown_time) attributes.modified_ns = fresh.modified_ns;
}

// A write of unpacked bytes only moves them to another object.
bool changes_content(const Mutation& mutation) {
  if (mutation.kind != Mutation::Kind::write) return mutation.kind == Mutation::Kind::truncate;
  return std::ranges::any_of(mutation.extents, [](const Extent& extent) {
    return !extent.key.ends_with(unpacked_suffix);
  });
}

void change_tokens(std::vector<WriteToken>& tokens, const Mutation& mutation) {
  const WriteToken& token = mutation.token;
  const auto conflicts = [&](const WriteToken& other) { return other.conflicts_with(token); };
  if (mutation.kind == Mutation::Kind::return_tokens) {
    std::erase_if(tokens, [&](const WriteToken& each) { return each.holder == token.holder; });
  } else if (mutation.kind == Mutation::Kind::recall_tokens) {
    for (WriteToken& each : tokens) each.is_recalled |= conflicts(each);
  } else if (std::ranges::none_of(tokens, conflicts)) {
    const auto continued = std::ranges::find_if(tokens, [&](const WriteToken& own) {
      return own.holder == token.holder && own.from <= token.from && token.from <= own.to;
    });
    if (continued == tokens.end()) return tokens.push_back(token);
    continued->to = std::max(continued->to, token.to);
  }
}

}  // namespace

std::uint64_t Mutation::written_bytes() const {
  std::uint64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.length;
  return bytes;
}

NewObjects objects_of(const std::vector<Mutation>& mutations) {
  NewObjects objects;
  for (const Mutation& mutation : mutations) {
    if (!mutation.extents.empty()) objects.add(mutation.extents.front(), mutation.written_bytes());
  }
  return objects;
}

std::vector<Mutation> writes_outside(std::vector<Mutation> writes, const RangeSet& ranges) {
  if (ranges.empty()) return writes;
  for (Mutation& write : writes) write.extents = extents_outside(write.extents, ranges);
  std::erase_if(writes, [](const Mutation& write) { return write.extents.empty(); });
  return writes;
}

void apply_to_entry(IndexEntry& file, const Mutation& mutation) {
  if (mutation.is_about_tokens()) {
    // A write follows, which a new version must not displace.
    file.is_marked |= mutation.kind == Mutation::Kind::take_token;
    return change_tokens(file.write_tokens, mutation);
  }
  // The change time must increase with every change, whatever the clocks say.
  file.changed_ns = std::max(mutation.time_ns, file.changed_ns + 1);
  file.is_marked = true;
  const Attributes before = file.entry.attributes;
  setattr(file.entry.attributes, mutation.attributes);
  if (mutation.accessed_ns) {
    file.accessed_ns = mutation.accessed_ns;
  } else if (!file.accessed_ns && before.modified_ns != Attributes::unknown_time) {
    file.accessed_ns = before.modified_ns;
  }
  // A saved ACL would overrule a new mode at a restore, or give its group's rights to a new group.
  if (mutation.attributes.mode != Attributes::unknown ||
      file.entry.attributes.group != before.group)
    std::erase_if(file.entry.extended_attributes, is_access_acl);
  // As in Linux, a capability is for one program of one owner.
  if (changes_content(mutation) || file.entry.attributes.owner != before.owner ||
      file.entry.attributes.group != before.group) {
    std::erase_if(file.entry.extended_attributes,
                  [](const ExtendedAttribute& xattr) { return xattr.name == capability_name; });
  }
  if (mutation.kind == Mutation::Kind::truncate) truncate(file, mutation);
  if (mutation.is_append) {
    Extent& extent = file.extents.emplace_back(mutation.extents.at(0));
    extent.file_offset = file.entry.size;
    file.entry.size = extent.file_end();
  } else if (mutation.kind == Mutation::Kind::write) {
    overwrite(file.extents, mutation.extents);
    file.entry.size = std::max(file.entry.size, mutation.extents.back().file_end());
  }
  if (mutation.kind == Mutation::Kind::setxattr || mutation.kind == Mutation::Kind::removexattr) {
    std::erase_if(file.entry.extended_attributes,
                  [&](const ExtendedAttribute& xattr) { return xattr.name == mutation.text; });
    if (mutation.kind == Mutation::Kind::setxattr)
      file.entry.extended_attributes.push_back({mutation.text, mutation.value});
  }
}

Mutation truncation_of(const IndexEntry& file, std::uint64_t size) {
  Mutation mutation{
      .kind = Mutation::Kind::truncate, .id = file.id, .size = size, .size_seen = file.entry.size};
  for (const Extent& extent : file.extents) {
    if (extent.file_end() > size) mutation.objects_seen.push_back(extent.key);
  }
  std::ranges::sort(mutation.objects_seen);
  mutation.objects_seen.erase(std::ranges::unique(mutation.objects_seen).begin(),
                              mutation.objects_seen.end());
  return mutation;
}

std::uint64_t revision_of(const IndexEntry& file) {
  Encoder places;
  places.put(file.entry.size);
  for (const Extent& extent : file.extents)
    places(extent.file_offset, extent.length, extent.key, extent.stored_offset + extent.skip);
  return hash128(places.take()).low | 1;
}

Mutation mutation_for(const StatusChange& change) {
  Mutation mutation{.kind = Mutation::Kind::setattr,
                    .attributes = {change.mode ? *change.mode & 07777 : Attributes::unknown,
                                   change.owner.value_or(Attributes::unknown),
                                   change.group.value_or(Attributes::unknown)}};
  if (change.modified)
    mutation.attributes.modified_ns = change.modified->time_since_epoch().count();
  if (change.accessed) mutation.accessed_ns = change.accessed->time_since_epoch().count();
  return mutation;
}

Status status_of(const IndexEntry& file) {
  const Entry& entry = file.entry;
  const Attributes& attributes = entry.attributes;
  const auto known = [](std::uint32_t value, std::uint32_t usual) {
    return value == Attributes::unknown ? usual : value;
  };
  const std::int64_t modified_ns =
      attributes.modified_ns == Attributes::unknown_time ? 0 : attributes.modified_ns;
  // An odd multiplier spreads the transfers' runs of ordinals over all 64 bits.
  return {.type = entry.type,
          .id = file.id.sequence * 0x9e3779b97f4a7c15 + file.id.ordinal + 2,
          .bytes = entry.type == FileType::link ? entry.link_target.size() : entry.size,
          .mode = known(attributes.mode, entry.type == FileType::file ? 0644 : 0755),
          .owner = known(attributes.owner, ::geteuid()),
          .group = known(attributes.group, ::getegid()),
          .modified = Timestamp(Duration(modified_ns)),
          .changed = Timestamp(Duration(file.changed_ns != 0 ? file.changed_ns : modified_ns)),
          .link_target = entry.link_target,
          .accessed = Timestamp(Duration(file.accessed_ns.value_or(modified_ns))),
          .links = static_cast<std::uint32_t>(std::max<std::size_t>(file.names.size(), 1)),
          .special = entry.special,
          .device = entry.device};
}

void refuse(int code, std::string_view action, std::string_view path) {
  ErrorKind kind = ErrorKind::invalid;
  if (code == ENOENT || code == ENODATA || code == ESTALE) kind = ErrorKind::not_found;
  if (code == EEXIST || code == ENOTEMPTY) kind = ErrorKind::conflict;
  if (code == EINTR) kind = ErrorKind::cancelled;
  if (code == EROFS) kind = ErrorKind::denied;
  throw FileError(kind,
                  printable(fmt::format("cannot {} /{}: {}", action, path.substr(0, 1024),
                                        describe_errno(code))),
                  code);
}

}  // namespace railyard::fs
