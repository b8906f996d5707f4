#pragma once

#include <string>
#include <vector>

#include "base/range_set.hpp"
#include "container/format/index.hpp"
#include "railyard/file_system.hpp"

namespace railyard::fs {

/// Ends the key of an object that was copied out of a pack. Its bytes are older than any edit.
inline constexpr std::string_view unpacked_suffix = ".unpacked";

/// One change to a tree, which the manual calls an edit. It is applied to the tree that its node
/// sees, and applied again to whichever tree is the newest when it is committed.
struct Mutation {
  enum class Kind : std::uint8_t {
    create,
    remove,
    rename,
    setattr,
    setxattr,
    removexattr,
    truncate,
    write
  };

  Kind kind = Kind::create;
  /// The entry's path when the mutation was made. A folder's has no slash at its end.
  std::string path;
  FileId id;
  std::int64_t time_ns = 0;

  FileType type = FileType::file;
  /// For a create: never merge with a file of this name that another node has created.
  bool exclusive = false;
  Attributes attributes;  ///< The attributes to set. Unknown ones stay as they are.
  std::string text;       ///< A link's target, a new path, or an extended attribute's name.
  std::string value;

  std::uint64_t size = 0;
  std::uint64_t size_seen = 0;
  /// A truncation cuts only the objects that its node saw, and copies out of packs. Other nodes'
  /// writes count as later.
  std::vector<std::string> objects_seen;
  std::vector<Extent> extents;  ///< For a write, in order of offset.

  [[nodiscard]] std::uint64_t written_bytes() const;

  static void fields(auto& self, auto& codec) {
    codec(self.kind, self.path, self.id, self.time_ns, self.type, self.exclusive, self.attributes,
          self.text, self.value, self.size, self.size_seen, self.objects_seen, self.extents);
  }
};

/// The parts of the extents that lie outside `ranges`. Extents are in order, and do not overlap.
std::vector<Extent> extents_outside(const std::vector<Extent>& extents, const RangeSet& ranges);

/// Applies a mutation to an entry. Not for create, remove or rename, which change the tree.
void apply_to_entry(IndexEntry& file, const Mutation& mutation);

/// Returns the mutation that truncates `file`, as it is now, to `size`.
Mutation truncation_of(const IndexEntry& file, std::uint64_t size);

Status status_of(const IndexEntry& file);

/// Throws a FileError with the errno `code`, and the message "cannot ACTION /PATH: CAUSE".
[[noreturn]] void refuse(int code, std::string_view action, std::string_view path);

}  // namespace railyard::fs
