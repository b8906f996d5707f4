// What may be believed of a file system. Whatever is not known to be sound is not trusted.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include "base/descriptor.hpp"

namespace railyard::posix {

class FileSystemKind {
 public:
  explicit FileSystemKind(const Descriptor& file);
  /// Of the path, or of the nearest folder above it that exists.
  explicit FileSystemKind(std::string path);

  /// Such as "nfs". For a kind that is not known, its number.
  [[nodiscard]] std::string name() const;

  /// Only this machine mounts it, so no answer of it is out of date.
  [[nodiscard]] bool is_local() const;
  /// It is of a kind that many nodes mount. Some kinds are neither local nor this.
  [[nodiscard]] bool is_shared() const;
  /// Its server says for how long a name counts as absent, and nothing makes it ask sooner.
  [[nodiscard]] bool is_fuse() const;
  /// It counts a name as absent for as long as the folder's change time stays the same.
  [[nodiscard]] bool is_nfs() const;

  /// Its files never go to a disk, unless by swapping.
  [[nodiscard]] bool is_in_memory() const;

  /// syncfs() makes all its files durable, and reports their errors.
  [[nodiscard]] bool has_sound_syncfs() const;
  /// sync_file_range() waits for the range, and reports its errors.
  [[nodiscard]] bool has_sound_range_sync() const;
  /// SEEK_DATA never skips bytes that have been written.
  [[nodiscard]] bool has_sound_holes() const;
  /// A file's size is the number of its bytes. It is not where the kernel makes them up at each
  /// read, as in /proc and /sys.
  [[nodiscard]] bool has_sound_sizes() const;
  /// A write through a mapping may leave a file's times as they were, even after write-back.
  [[nodiscard]] bool hides_mapped_writes() const;

 private:
  std::uint32_t type_ = 0;  ///< From statfs(); 0 if that failed.
};

/// Whether chmod, utimes and the like have failed with this errno because the file system has no
/// such thing, or keeps it from all but the owner.
bool is_refusal_of_attribute(int code);

/// Like fail_errno(), for a call on what is open already. FUSE says ENOENT where NFS says ESTALE.
[[noreturn]] void fail_on_handle(int code, std::string_view action, std::string_view path);

/// fstat(), which fails as fail_on_handle() does.
struct stat status_of(const Descriptor& file, std::string_view path);

/// Makes a folder's names durable, unless its file system has no call for that.
void sync_folder(const Descriptor& folder, std::string_view path);

/// Makes the next stat of `name` in `folder`, or of `folder` itself if that is "", come from the
/// server and not from this node's cache.
void refresh_status(int folder, const char* name, int flags);

}  // namespace railyard::posix
