#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace railyard {

struct Attributes;

/// Lets processes take turns at one job. It only saves work: where the file system has no locks,
/// each process gets one at once. Destroying it, or dying, lets the next process in.
class FileLock {
 public:
  virtual ~FileLock() = default;

  /// Unlocks. Tells those who wait now, and nobody who comes later, that the job has been done.
  virtual void release_as_done() = 0;
};

/// What a folder can do and S3 cannot. Keys are the store's. Thread-safe.
class FileSystemCalls {
 public:
  virtual ~FileSystemCalls() = default;

  /// Replaces a file or a link, or an empty folder. False if a folder that is not empty has the
  /// name. Throws StartOver if `from` has gone.
  virtual bool rename(std::string_view from, std::string_view to) = 0;
  /// Makes the names in these folders durable.
  virtual void sync_folders(const std::set<std::string>& folders) = 0;
  /// Lets the group and others read a file just as far as `access` does (store/access.hpp). False
  /// if the file stays more open than that, as it is another user's. A missing file passes.
  virtual bool set_readers(std::string_view key, const Attributes& access) = 0;
  /// What this user may still write. Nothing if the file system does not say.
  virtual std::optional<std::uint64_t> free_bytes() = 0;
  /// Whether it was written with this FileSpec::provenance and, if a file, shows no later change.
  virtual bool has_provenance(std::string_view key, std::string_view provenance) = 0;
  /// Throws ErrorKind::conflict if such a link would take the only name of what it leads to.
  virtual void refuse_link_to_itself(std::string_view key, const std::string& target) = 0;
  /// Waits for the lock, whose file is there only while it is held, or after a kill. Null if
  /// another process has meanwhile done this very job, which a short text describes.
  virtual std::unique_ptr<FileLock> lock(std::string_view key, std::string_view job) = 0;
};

}  // namespace railyard
