#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/segment.hpp"
#include "io/context.hpp"
#include "store/archive_spec.hpp"

namespace railyard {

/// Decides what becomes of a tree's owners, ACLs, extended attributes and hard links: with
/// `archive` they go into the plan, and without it one notice says which were left behind.
class ArchivePlanner {
 public:
  /// With no destination the tree is for a container.
  ArchivePlanner(bool archive, const Store* destination, const Context& context);

  /// Adds to the entry what `file` has beyond its status.
  void read(Source& source, const ObjectInfo& file, Entry& entry);

  /// Takes the entries in the plan's order. `entry.hard_link` comes as any value that a file's
  /// names share, and leaves as the first of those names. `origin` and `origin_key` are for
  /// messages.
  void filter(Entry& entry, const std::vector<Extent>& extents, const Source& origin,
              std::string_view origin_key);

  void report() const;

 private:
  const bool is_asked_;
  const bool is_for_objects_;
  const bool keeps_;
  const Context& context_;
  std::optional<Attributes> new_files_;  ///< Whose they will be, in a file system.
  std::uint64_t files_seen_ = 0;
  std::map<std::string, std::string> first_names_;
  std::set<Metadata> left_behind_;
  std::string first_left_behind_;
};

/// Such as "extended attributes".
std::string_view plural_name_of(Metadata kind);

}  // namespace railyard
