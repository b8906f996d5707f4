#pragma once

#include <string>
#include <vector>

#include "base/range_set.hpp"
#include "container/format/index.hpp"
#include "container/gc/edits.hpp"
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
    write,
    link,
    take_token,
    recall_tokens,
    return_tokens
  };

  Kind kind = Kind::create;
  /// The entry's path when the mutation was made. A folder's has no slash at its end.
  std::string path;
  FileId id;
  std::int64_t time_ns = 0;

  FileType type = FileType::file;
  /// For a create or a rename: never merge with or replace a file that another node has created.
  bool exclusive = false;
  bool replaces = false;  ///< For a create: it takes the name from whichever file has it.
  Attributes attributes;  ///< The attributes to set. Unknown ones stay as they are.
  std::string text;       ///< A link's target, a new or further path, or an attribute's name.
  std::string value;

  std::uint64_t size = 0;
  std::uint64_t size_seen = 0;
  /// A truncation cuts only the objects that its node saw, and copies out of packs. Other nodes'
  /// writes count as later.
  std::vector<std::string> objects_seen;
  std::vector<Extent> extents;  ///< For a write, in order of offset.

  /// For a write of one extent: it goes to the end of the file, wherever that is by then.
  bool is_append = false;
  std::optional<std::int64_t> accessed_ns;
  std::uint32_t special = 0;  ///< For a create, as in Entry.
  std::uint64_t device = 0;

  /// Set, to a random number, if the call waits for the commit. The mutation is then *refused*
  /// unless its paths still lead to what the call saw, and the call starts over.
  std::uint64_t ticket = 0;
  std::optional<FileId> replaced;      ///< What a rename or a create saw at its new path.
  std::uint64_t names_seen = 0;        ///< The size of IndexEntry::names of what loses a name.
  std::vector<std::string> own_names;  ///< IndexEntry::names of what a rename moves.

  /// The token to take, which a create may have too; the one for which others are recalled; or any
  /// of the holder whose tokens are returned.
  WriteToken token;

  [[nodiscard]] std::uint64_t written_bytes() const;
  [[nodiscard]] bool is_about_tokens() const { return kind >= Kind::take_token; }

  static void fields(auto& self, auto& codec) {
    codec(self.kind, self.path, self.id, self.time_ns, self.type, self.exclusive, self.attributes,
          self.text, self.value, self.size, self.size_seen, self.objects_seen, self.extents,
          self.is_append, self.accessed_ns, self.special, self.device, self.ticket, self.replaced,
          self.names_seen, self.own_names, self.token, self.replaces);
  }
};

NewObjects objects_of(const std::vector<Mutation>& mutations);

/// What is left of these writes outside `ranges`.
std::vector<Mutation> writes_outside(std::vector<Mutation> writes, const RangeSet& ranges);

/// Applies a mutation to an entry. Not for those that change the names in a tree.
void apply_to_entry(IndexEntry& file, const Mutation& mutation);

/// Returns the mutation that truncates `file`, as it is now, to `size`.
Mutation truncation_of(const IndexEntry& file, std::uint64_t size);

/// A digest of the file's size and of where its bytes are stored. Never 0.
std::uint64_t revision_of(const IndexEntry& file);

/// The setattr mutation that makes this change.
Mutation mutation_for(const StatusChange& change);

Status status_of(const IndexEntry& file);

/// Throws a FileError with the errno `code`, and the message "cannot ACTION /PATH: CAUSE".
[[noreturn]] void refuse(int code, std::string_view action, std::string_view path);

}  // namespace railyard::fs
