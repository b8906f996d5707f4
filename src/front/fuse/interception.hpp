#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "base/descriptor.hpp"
#include "front/intercept/protocol.hpp"
#include "fs/internal.hpp"
#include "inodes.hpp"

namespace railyard::fuse {

struct Mount;

/// The daemon's side of librailyard_il.so: grants write leases and read maps. Its invariants:
///  1. While a lease is held, the kernel caches neither the file's status nor the leased pages. So
///     any access to them reaches the daemon, which recalls the lease first.
///  2. A file's change counter is incremented before a change is acknowledged, which invalidates
///     the file's maps.
class Interception {
 public:
  explicit Interception(Mount& mount);

  /// Handles an ioctl on an open file, and returns its output.
  std::string ioctl(Handle& handle, unsigned command, std::string_view input);
  /// Ends the file's leases, and applies what was written under them.
  void recall(std::uint64_t inode);
  void recall_all();
  /// Drops the handle's leases whose recall has failed, an error that the writer has already had.
  /// Call it just before the handle is destroyed.
  void abandon(const Handle& handle);
  /// Call after a file's content may have changed, and before the request is answered.
  void invalidate_maps(const Inode& inode);

 private:
  struct LeaseState {
    File file;
    internal::WriteLease write_lease;
    const Handle* handle = nullptr;
    std::optional<std::uint64_t> unapplied_bytes;  ///< Written under the lease; set at recall.
    std::uint64_t progress_seen = 0;
  };
  struct Slot {
    std::atomic<std::uint64_t> inode = 0;  ///< The leased file; 0 once the writes are applied.
    std::mutex mutex;
    std::optional<LeaseState> state;
  };

  intercept::Lease grant(Handle& handle, std::uint64_t offset);
  intercept::MapMessage map(const Handle& handle, std::uint64_t offset);
  void recall_if(std::uint64_t inode, const std::function<bool(const LeaseState&)>& condition);
  void recall_slot(std::size_t index);
  void sweep();

  Mount& mount_;
  Descriptor shared_file_;
  /// Never unmapped: the kernel accesses the robust mutex `alive` when its owner exits.
  intercept::SharedBlock* shared_ = nullptr;
  intercept::Handshake handshake_{};
  std::mutex granting_;
  std::uint32_t last_serial_ = 0;
  std::array<Slot, std::tuple_size_v<decltype(intercept::SharedBlock::leases)>> slots_;
  std::jthread sweeper_;
};

}  // namespace railyard::fuse
