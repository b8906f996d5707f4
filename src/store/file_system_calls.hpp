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

  /// Whether a process that this one waited for has called announce() with this text.
  [[nodiscard]] virtual bool has_heard(std::string_view text) const = 0;
  /// Tells those who wait now, and nobody who comes later.
  virtual void announce(std::string_view text) = 0;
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
  /// Waits for the lock. Its file is there only while the lock is held, or after a kill.
  virtual std::unique_ptr<FileLock> lock(std::string_view key) = 0;
};

}  // namespace railyard
