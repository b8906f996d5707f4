#pragma once

#include <functional>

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

/// Catches up with the log, unless that has been done since `since`. Returns a count that has moved
/// on if another connection has changed the file's content since it was opened, or since the last
/// call.
RAILYARD_API std::uint64_t catch_up(const File& file, std::chrono::steady_clock::time_point since);
/// That count, as of the last time that the connection caught up.
[[nodiscard]] RAILYARD_API std::uint64_t outside_changes(const File& file);

/// From now on a commit fails, with ESTALE, if another connection has made, changed, moved or
/// removed the file at this path since this one last saw or committed it. For one file of a
/// connection.
RAILYARD_API void commit_only_if_unchanged(const File& file);

/// Commits all that is pending, or nothing: it fails, with ESTALE, where a plain commit would
/// settle a conflict with another connection. So do the connection's later commits.
RAILYARD_API void commit_unless_conflicting(const FileSystem& files);

struct LockOwner {
  std::uint64_t id = 0;          ///< The locks of one owner replace each other.
  const void* handle = nullptr;  ///< For release_locks(). Null for a lock of another connection.
  std::int32_t process = 0;      ///< Only for telling others.

  bool operator==(const LockOwner&) const = default;
};
struct OwnedLock {
  LockOptions options;
  LockOwner owner;
};
enum class Locking : std::uint8_t { test, attempt, wait };

/// Like File::lock(), for any owner. Returns a lock that is in the way, if there is one. Throws
/// EINTR once `is_interrupted` returns true.
RAILYARD_API std::optional<OwnedLock> lock(const File& file, const OwnedLock& wanted, Locking how,
                                           const std::function<bool()>& is_interrupted);
RAILYARD_API void unlock(const File& file, const OwnedLock& span);
/// Releases the locks that were taken with this LockOwner::handle.
RAILYARD_API void release_locks(const File& file, const void* handle);

/// Whether the file fails all calls, as its connection has lost a lock since it was opened.
[[nodiscard]] RAILYARD_API bool is_fenced(const File& file);
/// How often that has happened to the connection.
[[nodiscard]] RAILYARD_API std::uint64_t fences(const FileSystem& files);

/// A flag for FileSystem::open(): the same system call has just found the path absent, so the log
/// need not be read again.
inline constexpr int after_lookup = 1 << 30;

/// A flag for FileSystem::open(). The file is new and empty, and has no name until give_name(). If
/// it is closed first, nothing is kept. A forked child cannot use it.
inline constexpr int unnamed = 1 << 28;
/// Puts an `unnamed` file at the path that it was opened with, whole, and makes the folders above
/// it. Of nodes that race, the later commit wins, or with O_EXCL the earlier. A file that is
/// replaced passes on its owner, its group and as much of its mode as the new one may have. It
/// commits as close() does, and then the file can only be closed.
RAILYARD_API void give_name(const File& file);

/// Frees at once all that edits have left. Other nodes that still read a file which was removed or
/// overwritten get no grace.
RAILYARD_API void collect_garbage(const FileSystem& files);

/// For a process that exits without destroying its connection.
RAILYARD_API void flush_log(const FileSystem& files);

struct Range {
  std::uint64_t from = 0;
  std::uint64_t to = 0;

  static void fields(auto& self, auto& codec) { codec(self.from, self.to); }
};

/// A flag for FileSystem::open(): the caller uses before_write() and before_read(), so that its
/// accesses are ordered with those of other connections that do. Needs CommitPolicy::on_close.
inline constexpr int with_write_tokens = 1 << 29;

/// Returns once other connections have committed their earlier writes to this range. They in turn
/// wait for a write that is made while the result lives. `handle` is as in LockOwner.
[[nodiscard]] RAILYARD_API std::shared_ptr<void> before_write(const File& file, Range range,
                                                              const void* handle);
/// The same wait for a reader, if the file is WriteSharing::contended. `handle` may be null.
RAILYARD_API void before_read(const File& file, Range range, const void* handle);

/// The same wait for the whole file, as of the last time that the connection caught up.
RAILYARD_API void recall_tokens(const File& file);

enum class WriteSharing : std::uint8_t {
  none,
  has_token,  ///< No other connection writes before this one has heard of it.
  contended   ///< Another has had a write token, or has wanted one, since the file was opened.
};
[[nodiscard]] RAILYARD_API WriteSharing sharing_of(const File& file);

/// One rank's side of a file that a group has open. Nothing is committed before commit().
///
/// A write is *ordered before* another rank's access if the writer has called release() or
/// announce() after it, and the other has then called acquire() or announce(). A read gives no
/// older bytes than the writes that are ordered before it. Of overlapping writes, that of the later
/// round wins, then the one that is ordered after the other, and then the same one for all ranks.
///
/// Thread-safe, but only one thread at a time may make collective calls. Those fail on all ranks or
/// on none. Once a write has failed, so does all else, and the file stays as of its last commit.
class GroupFile {
 public:
  using Put = std::function<void(std::uint64_t offset, std::string_view bytes)>;
  /// Returns how many bytes it has read, which is less than asked only at the file's end.
  using Get = std::function<std::size_t(std::uint64_t offset, std::span<char> buffer)>;

  virtual ~GroupFile() = default;

  /// One access, of any number of pieces. `extent` reaches from the first of their bytes to the
  /// last.
  virtual void write(Range extent, const std::function<void(const Put&)>& pieces) = 0;
  virtual void read(Range extent, const std::function<void(const Get&)>& pieces) = 0;
  virtual std::uint64_t size() = 0;

  /// Call before this rank sends anything to another. Asks the store nothing unless it has written.
  virtual void release() = 0;
  /// Call after this rank has received anything. Costs nothing until the next access.
  virtual void acquire() = 0;
  /// Whether this rank has written since announce().
  [[nodiscard]] virtual bool has_news() const = 0;

  /// Adds to a pointer that all ranks share, and returns what it was.
  virtual std::uint64_t advance_pointer(std::uint64_t count) = 0;
  /// The pointer as this rank last saw it. The largest over all ranks is its value.
  virtual std::uint64_t last_seen_pointer() = 0;

  // The calls below are collective.

  /// Sets the shared pointer. It does not wait for the other ranks.
  virtual void set_pointer(std::uint64_t value) = 0;
  /// Begins the next round. Writes of a later round win, with no message between the writers. It
  /// waits for the other ranks only in an atomic file, or with threads.
  virtual void begin_round() = 0;
  /// Like release() and then acquire() on all ranks, with no wait for the store.
  virtual void announce() = 0;
  /// Like announce(), but waits for the uploads, so that reads need not ask where the bytes are.
  virtual void share() = 0;
  /// While the file is atomic, all its accesses take effect whole, in one order for all ranks.
  virtual void set_atomic(bool is_atomic) = 0;
  virtual void resize(std::uint64_t bytes, bool only_grow) = 0;
  /// Commits all ranks' changes as one, and shows what other connections have committed. After the
  /// last, every access fails.
  virtual void commit(bool is_last) = 0;
  /// Removes what the ranks have left each other in the store. The last call.
  virtual void close() = 0;
};

struct GroupFileOptions {
  std::string id;  ///< Random, and the same on all ranks.
  bool is_read = true;
  bool has_threads = false;  ///< A rank may write on one thread during another's collective call.
};
/// Each rank gives the only open file of a connection with CommitPolicy::on_request. The file must
/// outlive the result.
[[nodiscard]] RAILYARD_API std::unique_ptr<GroupFile> open_in_group(const File& file,
                                                                    std::shared_ptr<Group> group,
                                                                    GroupFileOptions options);

/// Lets another process write straight into the staging file. The `bytes` of the file from `offset`
/// on belong at `staging_offset` of `staging_descriptor`.
struct WriteLease {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  int staging_descriptor = -1;
  std::uint64_t staging_offset = 0;
};
/// With `token_handle`, the lease has no bytes where before_write() would have to ask the store.
[[nodiscard]] RAILYARD_API WriteLease acquire(const File& file, std::uint64_t offset,
                                              const void* token_handle = nullptr);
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
