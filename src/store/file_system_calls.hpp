#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "store/extended_attribute.hpp"

namespace railyard {

class Error;
struct Attributes;
struct FileSpec;
struct ObjectInfo;
enum class Listing : std::uint8_t;

/// What a walk leaves out. Either function may be empty.
struct WalkRules {
  /// Asked about each key, perhaps more than once, before the entry is looked at. A folder that is
  /// skipped is not entered.
  std::function<bool(std::string_view key)> skips;
  /// Takes the error of an entry that cannot be read or has changed, and the walk goes on. Without
  /// it the error is thrown.
  std::function<void(std::string_view key, const Error&)> on_failure;
};

/// A lock that makes processes do one job one at a time. It only saves work: where the file system
/// has no locks, every process gets it at once. It is released on destruction, or if the process
/// dies.
class FileLock {
 public:
  virtual ~FileLock() = default;

  /// Unlocks. Tells those who wait now, and nobody who comes later, that the job has been done.
  virtual void release_as_done() = 0;
};

/// The operations that a file system has and S3 lacks. Keys are relative to the store. Thread-safe.
class FileSystemCalls {
 public:
  virtual ~FileSystemCalls() = default;

  /// Like Store::list(), under these rules.
  virtual void walk(std::string_view folder, Listing listing, const WalkRules& rules,
                    const std::function<bool(const ObjectInfo&)>& visit) = 0;

  /// Renames `from` to `to`, replacing a file, a link or an empty folder. Returns false if `to` is
  /// a folder that is not empty. Throws TransferStateLost if `from` has gone.
  virtual bool rename(std::string_view from, std::string_view to) = 0;
  /// Gives one of this user's files a second name, unless it has another already. Returns whether
  /// `to` now is that file.
  virtual bool link(std::string_view from, std::string_view to) = 0;
  /// Makes `to`, which needs `archive`, another name of the file `from`, in place of what is there.
  /// Returns false, having told `archive`, if the file system allows no such link. Throws
  /// TransferStateLost unless `from` is a file of the right size.
  virtual bool replace_with_hard_link(std::string_view from, const FileSpec& to,
                                      std::string_view transfer_id) = 0;

  /// Those that --archive keeps, with ACLs, in order of their names. Follows a symbolic link.
  virtual std::vector<ExtendedAttribute> extended_attributes(std::string_view key) = 0;
  /// Whether the file has no capability, and no ACL beyond what a new file there would inherit.
  virtual bool has_only_inherited_rights(std::string_view key) = 0;
  /// Whether only this machine mounts the file system, so that a call costs no request.
  virtual bool is_local() = 0;

  /// Makes the names in these folders durable.
  virtual void sync_folders(const std::set<std::string>& folders) = 0;
  /// Sets a file's read permission for the group and others to what `access` allows
  /// (store/access.hpp). Returns false if the file stays more open than that, because another user
  /// owns it. Returns true for a missing file.
  virtual bool set_readers(std::string_view key, const Attributes& access) = 0;
  /// The free space for this user. Nothing if the file system does not report it.
  virtual std::optional<std::uint64_t> free_bytes() = 0;
  /// Whether the file or folder was written with this FileSpec::provenance and, if it is a file,
  /// shows no later change.
  virtual bool has_provenance(std::string_view key, std::string_view provenance) = 0;
  /// Throws ErrorKind::conflict if a link to `target` at `key` would replace the only name of the
  /// file that it points to.
  virtual void refuse_link_to_itself(std::string_view key, const std::string& target) = 0;
  /// Waits for the lock at `key`. The lock file exists only while it is held, or after a kill.
  /// `job` is a short description of the work. Returns null if another process finished the same
  /// job during the wait.
  virtual std::unique_ptr<FileLock> lock(std::string_view key, std::string_view job) = 0;
  /// Like Store::create(), but syncs nothing. A crash of the writer's machine may lose the file, or
  /// leave it torn.
  virtual bool create_unsynced(std::string_view key, std::string_view bytes) = 0;
};

}  // namespace railyard
