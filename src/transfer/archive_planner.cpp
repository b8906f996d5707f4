#include "transfer/archive_planner.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

// On a shared file system, each look at a file's attributes is one more request. A notice is not
// worth that for every file, so there it goes by a sample.
constexpr std::uint64_t files_always_sampled = 256;
constexpr std::uint64_t files_per_sample = 64;

Attributes owners_of_new_files(std::string folder) {
  struct stat status{};
  while (::stat(folder.c_str(), &status) != 0 && folder.size() > 1) folder = parent_of(folder);
  return {.owner = ::geteuid(),
          .group = (status.st_mode & S_ISGID) != 0 ? status.st_gid : ::getegid()};
}

// Names are linked only if all that is known of their files is equal. An edit may have changed one
// name in a container, and an inode's number may have been used again.
std::string identity_of(Entry entry, const std::vector<Extent>& extents) {
  entry.path.clear();
  entry.attributes.sparse = false;
  std::string known = encode(entry);
  for (const Extent& extent : extents) {
    if (!extent.is_checked()) {
      known += encode(extent.object);
    } else if (extent.hashes.empty() || extent.length != extent.stored_bytes) {
      known += encode(extent);
    } else {
      for (std::size_t block = 0; block < extent.hashes.size(); ++block) {
        known += to_big_endian(extent.file_offset + block * extent.block_bytes) +
                 bytes_of(extent.hashes[block]);
      }
    }
  }
  return bytes_of(hash128(known));
}

}  // namespace

std::string_view plural_name_of(Metadata kind) {
  constexpr std::array<std::string_view, 5> names{"owners", "groups", "ACLs", "extended attributes",
                                                  "hard links"};
  return names.at(static_cast<std::size_t>(kind));
}

ArchivePlanner::ArchivePlanner(bool archive, const Store* destination, const Context& context)
    : is_asked_(archive),
      is_for_objects_(destination != nullptr && !destination->traits().file_system),
      keeps_(archive && !is_for_objects_),
      context_(context) {
  if (destination != nullptr && !is_for_objects_ && !archive)
    new_files_ = owners_of_new_files(destination->url(""));
}

void ArchivePlanner::read(Source& source, const ObjectInfo& file, Entry& entry) {
  auto* const store = dynamic_cast<Store*>(&source);
  FileSystemCalls* const calls = store != nullptr ? store->file_system_calls() : nullptr;
  if (calls == nullptr || file.type == FileType::link) return;
  entry.hard_link = file.shared_inode;
  const bool is_sampled =
      ++files_seen_ <= files_always_sampled || files_seen_ % files_per_sample == 0;
  try {
    if (keeps_ || is_sampled || calls->is_local())
      entry.extended_attributes = calls->extended_attributes(file.key);
  } catch (const Error& error) {
    // Unless they are kept, they only serve the notice.
    if (keeps_ || error.kind() == ErrorKind::cancelled) throw;
  }
  // The mode beside an NFSv4 ACL may allow more than the ACL does. Setting the ACL brings it back.
  if (keeps_ && std::ranges::count(entry.extended_attributes, std::string_view(nfs4_acl_name),
                                   &ExtendedAttribute::name) > 0)
    entry.attributes.mode &= ~(S_IRWXG | S_IRWXO);
}

void ArchivePlanner::filter(Entry& entry, const std::vector<Extent>& extents, const Source& origin,
                            std::string_view origin_key) {
  if (entry.type != FileType::file || (!keeps_ && left_behind_.contains(Metadata::hard_link)))
    entry.hard_link.clear();
  if (keeps_ && encode(entry.extended_attributes).size() > max_extended_attribute_bytes) {
    fail(ErrorKind::invalid,
         "{} has more than {} of extended attributes; remove some, or go without --archive",
         origin.url(origin_key), format_size(max_extended_attribute_bytes));
  }
  std::vector<ExtendedAttribute> dropped;
  if (!keeps_) dropped.swap(entry.extended_attributes);
  if (!entry.hard_link.empty())
    entry.hard_link =
        first_names_.try_emplace(identity_of(entry, extents), entry.path).first->second;
  if (keeps_) return;

  const auto leave_behind = [&](Metadata kind) {
    if (left_behind_.empty()) first_left_behind_ = origin.url(origin_key);
    left_behind_.insert(kind);
  };
  const auto differs = [](std::uint32_t id, std::uint32_t of_copy) {
    return id != Attributes::unknown && id != of_copy;
  };
  if (new_files_ && differs(entry.attributes.owner, new_files_->owner))
    leave_behind(Metadata::owner);
  if (new_files_ && differs(entry.attributes.group, new_files_->group))
    leave_behind(Metadata::group);
  for (const ExtendedAttribute& attribute : dropped) leave_behind(kind_of(attribute));
  if (!entry.hard_link.empty() && entry.hard_link != entry.path) leave_behind(Metadata::hard_link);
  entry.hard_link.clear();
}

void ArchivePlanner::report() const {
  if (is_asked_ && is_for_objects_) {
    return context_.notify(
        "--archive keeps nothing here: plain objects in S3 have no owners, ACLs, extended "
        "attributes or hard links; a container has them, by railyard save --archive");
  }
  if (left_behind_.empty()) return;
  std::vector<std::string> names;
  for (const Metadata kind : left_behind_) names.emplace_back(plural_name_of(kind));
  context_.notify(fmt::format("left behind: {} (first at {}); {}--archive keeps them",
                              join(names, ", "), first_left_behind_,
                              is_for_objects_ ? "railyard save " : ""));
}

}  // namespace railyard
