#pragma once

#include <pthread.h>
#include <sys/ioctl.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

// The protocol between librailyard_il.so and a mount's daemon: ioctls on a file of the mount, and
// one block of shared memory. Any change here needs new ioctl numbers.
namespace railyard::intercept {

/// A descriptor of the daemon, to be opened through /proc.
struct RemoteFile {
  std::int32_t process = 0;
  std::int32_t descriptor = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
};

struct alignas(64) LeaseSlot {
  /// Held while a process writes to the leased staging space, which must not be reused meanwhile.
  pthread_mutex_t writing;
  /// The lease's serial and bytes written; see progress_of(). The daemon swaps in 0 to recall it.
  std::atomic<std::uint64_t> progress;
  /// While the writer moves its descriptor's offset: the bytes of the lease with those that it has
  /// just staged. Otherwise 0. They count if the writer dies meanwhile.
  std::atomic<std::uint64_t> staged;
};

constexpr std::uint64_t progress_of(std::uint32_t serial, std::uint64_t written) {
  return std::uint64_t{serial} << 32 | written;
}

struct SharedBlock {
  std::uint64_t mount_id;
  pthread_mutex_t alive;  ///< Locked by the daemon until it exits.
  std::array<LeaseSlot, 16> leases;
  /// Change counters, which files share. A map is valid while its counter keeps the same value.
  std::array<std::atomic<std::uint64_t>, 512> changes;
};

/// The variables that locate an S3 store. A process that sets none of them uses the daemon's.
inline constexpr std::array store_variables = {
    "RAILYARD_ENDPOINTS", "S3_ENDPOINT_URIS",    "S3_ENDPOINT_TEMPLATE",
    "S3_ENDPOINT_FILE",   "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL",
    "S3_ENDPOINT",        "RAILYARD_PROFILE",    "AWS_PROFILE"};

struct Handshake {
  RemoteFile shared_block;
  std::array<char, 4096> container;
  std::array<char, 8192> variables;  ///< NAME=VALUE, each ended by a NUL; an empty one is last.
};

struct Lease {
  std::uint64_t offset = 0;  ///< Set by the caller. The daemon fills in the other fields.
  std::uint64_t bytes = 0;   ///< 0 if the daemon refuses.
  std::uint64_t mount_id = 0;
  std::uint32_t slot = 0;
  std::uint32_t serial = 0;
  RemoteFile staging;
  std::uint64_t staging_offset = 0;
};

struct MapRange {
  std::uint64_t offset = 0;  ///< Set by the caller. The daemon fills in the other fields.
  std::uint64_t bytes = 0;   ///< 0 if the daemon refuses.
  std::uint64_t mount_id = 0;
  std::uint64_t counter = 0;
  std::uint64_t count = 0;
};

struct MapMessage {
  MapRange range;
  std::uint64_t text_bytes;
  std::array<char, 16000> text;  ///< An ioctl carries less than 16 KiB.
};

inline constexpr unsigned handshake_request = _IOR('Y', 0xe3, Handshake);
inline constexpr unsigned lease_request = _IOWR('Y', 0xe4, Lease);
inline constexpr unsigned map_request = _IOWR('Y', 0xe5, MapMessage);

/// Whether a lock call on a robust mutex, which returned `result`, acquired it. A dead owner counts
/// as success, as it leaves nothing to repair.
inline bool lock_succeeded(pthread_mutex_t& mutex, int result) {
  return result == 0 || (result == EOWNERDEAD && pthread_mutex_consistent(&mutex) == 0);
}

}  // namespace railyard::intercept
