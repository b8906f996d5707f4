#pragma once

#include "railyard/file_system.hpp"

/// What Railyard's own front ends need beyond the file API. They are always built with the library,
/// so this header is not installed, and may change in any release.
namespace railyard::internal {

struct Resolved {
  std::string name;  ///< The same however the location is spelt.
  /// Identifies the file system if it is local to one machine. Empty if machines share it.
  std::string disk;
};
/// Resolves the location of a file, which need not exist.
[[nodiscard]] RAILYARD_API Resolved resolve(std::string_view location);

/// For a front end that writes in a folder by itself. Throws, as Client::copy() would, if the
/// folder lies in a version's folder or in a container's records.
RAILYARD_API void require_outside_versions(std::string_view folder);

/// A value that identifies the file's content: within a process, equal values mean equal content.
/// Returns 0 if it is unknown, as it is while writes are staged.
[[nodiscard]] RAILYARD_API std::uint64_t revision(const File& file);

/// Collective, and only for CommitPolicy::on_request. Each rank comes to see the others' changes so
/// far, and later changes win over them. Nothing is committed; the next commit must be this
/// group's.
RAILYARD_API void share(const FileSystem& files, std::shared_ptr<Group> group);

/// A flag for FileSystem::open(): the same system call has just found the path absent, so the log
/// need not be read again.
inline constexpr int after_lookup = 1 << 30;

/// Frees at once all that edits have left. Other nodes that still read a file which was removed or
/// overwritten get no grace.
RAILYARD_API void collect_garbage(const FileSystem& files);

struct Range {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
};
/// Only for CommitPolicy::on_request. Discards the connection's writes to these ranges, except
/// those that are already shared or committed. The ranges must be in order, and not overlap.
RAILYARD_API void withdraw(const File& file, std::span<const Range> ranges);

/// Lets another process write straight into the staging file. The `bytes` of the file from `offset`
/// on belong at `staging_offset` of `staging_descriptor`.
struct WriteLease {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  int staging_descriptor = -1;
  std::uint64_t staging_offset = 0;
};
[[nodiscard]] RAILYARD_API WriteLease acquire(const File& file, std::uint64_t offset);
/// Ends a lease. Its first `written` bytes count as written to the file now.
RAILYARD_API void release(const File& file, const WriteLease& lease, std::uint64_t written);

/// Says where a range of a file is stored, so that another process can read it straight from the
/// store with a MapReader.
struct ExtentMap {
  /// The length of the range. 0 at the file's end, or if its first byte is only staged.
  std::uint64_t bytes = 0;
  std::string text;
};
/// Maps as much of the file from `offset` on as fits in `max_text_bytes`. The map is out of date
/// once the file changes.
[[nodiscard]] RAILYARD_API ExtentMap map_of(const File& file, std::uint64_t offset,
                                            std::size_t max_text_bytes);

/// Reads what an ExtentMap describes, with checksums and read-ahead. Thread-safe, and works after a
/// fork.
class RAILYARD_API MapReader {
 public:
  struct State;

  explicit MapReader(std::string_view container, Settings settings = {},
                     Client::NoticeHandler on_notice = {});

  /// One reader's position and read-ahead state in one map.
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
