#pragma once

#include <string>
#include <vector>

#include "container/format/index.hpp"
#include "railyard/file_system.hpp"

namespace railyard::fs {

/// One change to a tree. It is made on the tree that its node sees, and made again on whichever
/// tree is the newest when it is committed.
struct Edit {
  enum class Kind : std::uint8_t {
    create,
    remove,
    rename,
    restate,
    label,
    unlabel,
    truncate,
    write
  };

  Kind kind = Kind::create;
  std::string path;  ///< Where the entry was then. A folder's has no slash at its end.
  FileId id;
  std::int64_t time_ns = 0;

  FileType type = FileType::file;
  bool exclusive = false;  ///< It is not to be merged with a file that another node has made.
  Attributes attributes;   ///< Those that are known are set.
  std::string text;        ///< A link's target, a new path, or an extended attribute's name.
  std::string value;

  std::uint64_t size = 0;
  std::uint64_t size_seen = 0;
  /// A truncation cuts only the objects that its node saw: what others wrote came after it.
  std::vector<std::string> objects_seen;
  std::vector<Extent> extents;  ///< In order.

  [[nodiscard]] std::uint64_t written_bytes() const;

  static void fields(auto& self, auto& codec) {
    codec(self.kind, self.path, self.id, self.time_ns, self.type, self.exclusive, self.attributes,
          self.text, self.value, self.size, self.size_seen, self.objects_seen, self.extents);
  }
};

/// Makes a change that is neither a creation, a removal nor a rename.
void change(IndexEntry& file, const Edit& edit);

/// The edit that truncates a file as it is now.
Edit truncation_of(const IndexEntry& file, std::uint64_t size);

Status status_of(const IndexEntry& file);

/// Throws a FileError.
[[noreturn]] void refuse(int code, std::string_view action, std::string_view path);

}  // namespace railyard::fs
