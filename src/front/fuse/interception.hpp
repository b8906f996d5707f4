#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <thread>

#include "base/descriptor.hpp"
#include "front/intercept/protocol.hpp"
#include "mount.hpp"

namespace railyard::fuse {

/// The daemon's side of librailyard_il.so: grants write leases and read maps. Its invariants:
///  1. While a lease is held, the kernel caches neither the file's status nor the leased pages. So
///     any access to them reaches the daemon, which recalls the lease first.
///  2. A file's change counter is incremented before a change is acknowledged, which invalidates
///     the file's maps.
class Interception {
 public:
  /// Sets the mount's hooks.
  Interception(Mount& mount, std::string_view container, const Settings& settings);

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

  std::string handle_ioctl(const Ioctl& call);
  intercept::Lease grant(Handle& handle, std::uint64_t offset);
  intercept::MapMessage map(const Handle& handle, std::uint64_t offset);
  void recall_if(std::uint64_t inode, const std::function<bool(const LeaseState&)>& condition);
  void recall(std::uint64_t inode);
  void abandon(const Handle& handle);
  void recall_slot(std::size_t index);
  void invalidate_maps(const Inode& inode);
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
