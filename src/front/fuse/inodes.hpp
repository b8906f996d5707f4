#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/units.hpp"
#include "railyard/file_system.hpp"

// The inode table, which translates the kernel's inode numbers to the paths of the file API.
namespace railyard::fuse {

/// How long the kernel may cache a name or a status. Missing names are never cached.
inline constexpr double cache_timeout_seconds = 1;

class Inode;
using InodePtr = std::shared_ptr<Inode>;

/// One open(2) of a file. Whatever its flags, `file` is writable unless the mount is read-only.
struct Handle {
  InodePtr inode;
  File file;
  bool writes = false;
  std::uint64_t revision_at_open = 0;  ///< The file's internal::revision() when it was opened.
  bool uses_tokens = false;            ///< See internal::with_write_tokens.
  bool bypasses_cache = false;
  std::atomic<bool> has_mapped_writes = false;
  /// The file's internal::outside_changes() that the kernel's cached pages are known to show.
  std::atomic<std::uint64_t> changes_shown = 0;
  std::atomic<Instant> flushed_at = Instant();

  /// Call one of these before a change, and keep its result until that is made.
  [[nodiscard]] std::shared_ptr<void> before_write(std::uint64_t from, std::uint64_t to) const;
  [[nodiscard]] std::shared_ptr<void> before_resize(std::uint64_t size) const;
  /// Whether another node that writes the file at the same time has changed it since the last call.
  bool has_missed_writes();
};

/// A file, folder or link that the kernel knows by one inode number. Thread-safe.
class Inode : public std::enable_shared_from_this<Inode> {
 public:
  Inode(std::uint64_t number, const Status& status)
      : number_(number), type_(status.type), reported_status_(status) {}

  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] FileType type() const { return type_; }
  /// The File of the newest handle. Nothing if the inode is not open, or is fenced.
  [[nodiscard]] std::optional<File> file() const;

  /// The File of a handle that uses write tokens.
  [[nodiscard]] std::optional<File> file_with_tokens() const;
  /// For how long the kernel may cache the status: not at all while other nodes may have to wait
  /// for this one's writes, or the reverse.
  [[nodiscard]] double status_timeout_seconds() const;

  [[nodiscard]] bool has_writer() const;
  [[nodiscard]] bool is_open() const;
  /// Whether a handle has been released, or has been closed so lately that this may be under way.
  [[nodiscard]] bool is_gone_or_flushed(const void* handle, Duration lately) const;

  /// Adds a handle. The reference is valid until remove().
  Handle& add(const File& file, bool writes, std::uint64_t revision, bool uses_tokens);
  void remove(const Handle& handle);

  /// The status that was last reported to the kernel.
  [[nodiscard]] Status reported_status() const;
  void set_reported_status(const Status& status);
  void note_write(std::uint64_t end);
  /// Takes over the open file's current id. A file that two nodes create at once ends up with the
  /// id from the node that commits first.
  void follow_merge();
  /// Whether `status` describes this inode. Folders are identified by path, so any folder matches.
  [[nodiscard]] bool is(const Status& status) const;

  /// Whether all pages that the kernel caches are of `revision`. If not, the open must drop them.
  bool keeps_pages_for(std::uint64_t revision);
  void note_read(const Handle& handle, std::uint64_t revision);
  void mark_pages_stale();

 private:
  friend class Inodes;

  const std::uint64_t number_;
  const FileType type_;

  mutable std::mutex mutex_;
  std::list<Handle> handles_;
  Status reported_status_;
  std::uint64_t pages_revision_ = 0;
  bool are_older_pages_gone_ = false;

  // The fields below are guarded by Inodes::mutex_.
  /// Each folder and name under which the kernel knows it, the last used last. Empty for the root,
  /// and for what has been removed or replaced.
  std::vector<std::pair<Inode*, std::string>> names_;
  std::uint64_t indexed_id_ = 0;  ///< Its key in Inodes::by_id_.
  std::optional<std::string> replaced_at_;
  std::map<std::string, Inode*, std::less<>> children_;
  std::uint64_t lookups_ = 0;
  Instant looked_up_;
};

/// The inodes that the kernel knows, as a tree of names. Thread-safe.
class Inodes {
 public:
  /// The entry `name` in the folder `inode`. If `name` is empty, `inode` itself.
  struct Name {
    Inode& inode;
    std::string_view name = {};
  };

  /// Keeps other requests from renaming or removing the locked paths. A thread may hold only one.
  class PathLock {
   public:
    PathLock(const PathLock&) = delete;
    PathLock& operator=(const PathLock&) = delete;
    ~PathLock();

    /// False if one of the inodes has been removed or replaced, and so has no path.
    [[nodiscard]] bool has_path() const { return !paths_.empty(); }
    /// The path of the name at `index`. Throws ESTALE unless has_path().
    [[nodiscard]] const std::string& path(std::size_t index = 0) const;

   private:
    friend class Inodes;
    PathLock(Inodes& table, std::initializer_list<Name> names, bool moves);
    [[nodiscard]] bool covers(const PathLock& other) const;

    Inodes& table_;
    std::vector<std::string> paths_;
    bool moves_;
    std::list<const PathLock*>::iterator position_;
  };

  struct LockedInode {
    InodePtr inode;
    PathLock path_lock;
  };

  explicit Inodes(const Status& root);

  /// Throws ESTALE for a number that the kernel has forgotten.
  [[nodiscard]] InodePtr at(std::uint64_t number) const;
  /// Null if the kernel does not know the name.
  [[nodiscard]] InodePtr find(const Name& name) const;
  /// The same by Status::id, for all but folders.
  [[nodiscard]] InodePtr find(std::uint64_t id) const;

  /// Finds an inode as at() does, and locks its path or that of its entry `name`.
  [[nodiscard]] LockedInode lock_path(std::uint64_t number, std::string_view name = {}) {
    const InodePtr inode = at(number);
    return {inode, PathLock(*this, {{*inode, name}}, false)};
  }
  [[nodiscard]] PathLock lock_paths(std::initializer_list<Name> names) {
    return {*this, names, false};
  }
  /// For rename and remove. Waits until no other request has locked these paths, or any below them.
  [[nodiscard]] PathLock lock_paths_to_move(std::initializer_list<Name> names) {
    return {*this, names, true};
  }

  /// The path at which another file replaced `inode`. Throws ESTALE if it was not replaced.
  [[nodiscard]] std::string replaced_at(const Inode& inode) const;
  /// Whether the last lookup of this name was less than cache_timeout_seconds ago.
  [[nodiscard]] bool is_cached(const Name& name) const;

  [[nodiscard]] std::vector<InodePtr> open_files() const;

  /// Counts one lookup. If the name now refers to a different file, that file gets a new inode,
  /// unless it has one under another of its hard links.
  InodePtr remember(const Name& name, const Status& status);
  void forget(std::uint64_t number, std::uint64_t lookups);
  void move(const Name& from, const Name& to);
  void remove(const Name& name);

 private:
  [[nodiscard]] static std::optional<std::string> path_of(const Name& name);
  static Inode* detach(const Name& name);
  static void attach(Inode& inode, const Name& name);
  void unindex(const Inode& inode);

  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::unordered_map<std::uint64_t, InodePtr> inodes_;
  std::unordered_map<std::uint64_t, Inode*> by_id_;  ///< By Status::id, for all but folders.
  std::uint64_t last_number_;
  std::list<const PathLock*> path_locks_;
};

/// Thrown to fail a request with this errno, without logging.
struct PosixError {
  int code;
};

}  // namespace railyard::fuse
