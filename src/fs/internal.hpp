#pragma once

#include "railyard/file_system.hpp"

/// What Railyard's own front ends need beyond the file API. They are always of the library's build,
/// so this is not installed, and may change in any release.
namespace railyard::internal {

struct Resolved {
  std::string name;  ///< The same however the location is spelt.
  std::string disk;  ///< Names a file system that is one machine's own. Empty if machines share it.
};
/// For the location of a file, which need not exist.
[[nodiscard]] RAILYARD_API Resolved resolve(std::string_view location);

/// For a front end that writes in a folder by itself. Throws, as Client::copy() would, if that lies
/// in a version's folder or in a container's records.
RAILYARD_API void require_outside_versions(std::string_view folder);

/// Within a process, it is the same twice only if the file's content is. 0 says nothing.
[[nodiscard]] RAILYARD_API std::uint64_t revision(const File& file);

/// Collective, if commits are on request: each rank comes to see the others' changes so far, and
/// later ones win over them. Nothing is committed; the next commit must be this group's.
RAILYARD_API void share(const FileSystem& files, std::shared_ptr<Group> group);

struct Range {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
};
/// If commits are on request: takes back the connection's writes to these ranges, but for those
/// that are shared or committed. The ranges must be in order, and not overlap.
RAILYARD_API void withdraw(const File& file, std::span<const Range> ranges);

/// Lets another process write straight into the staging file: there, from `staging_offset` on, is
/// room for `bytes` of the file from the offset that was asked for.
struct Loan {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  int staging_descriptor = -1;
  std::uint64_t staging_offset = 0;
};
[[nodiscard]] RAILYARD_API Loan lend(const File& file, std::uint64_t offset);
/// Ends a loan, whose first `written` bytes become a write of this moment.
RAILYARD_API void settle(const File& file, const Loan& loan, std::uint64_t written);

/// Lets another process read straight from the store, by a MapReader.
struct Map {
  std::uint64_t bytes = 0;  ///< From the offset on. 0 at the file's end, or where data is staged.
  std::string text;
};
/// Covers as much as fits a text of this size. It is out of date once the file changes.
[[nodiscard]] RAILYARD_API Map map_of(const File& file, std::uint64_t offset,
                                      std::size_t most_text_bytes);

/// Reads, checked and ahead, what a Map describes. Thread-safe, and works after a fork.
class RAILYARD_API MapReader {
 public:
  struct State;

  explicit MapReader(std::string_view container, Settings settings = {},
                     Client::NoticeHandler on_notice = {});

  /// One reader's way through one map.
  class RAILYARD_API Cursor {
   public:
    struct Position;
    /// The range must lie within the map's.
    void read(std::uint64_t offset, std::span<char> buffer) const;

   private:
    friend class MapReader;
    std::shared_ptr<State> reader_;
    std::shared_ptr<Position> position_;
  };
  [[nodiscard]] Cursor open(std::string_view map_text) const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace railyard::internal
