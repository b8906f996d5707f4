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

/// The daemon's side of librailyard_il.so. It keeps two things true:
///  1. While a lease is out, the kernel has neither the file's status nor the lent pages, so
///  whoever
///     wants them asks the daemon, which recalls the lease first.
///  2. A file's counter moves before a change to it is acknowledged, which ends its maps.
class Interception {
 public:
  /// Sets the mount's hooks.
  Interception(Mount& mount, std::string_view container, const Settings& settings);

 private:
  struct Tenancy {
    File file;
    internal::Loan loan;
    const Handle* handle = nullptr;
    std::optional<std::uint64_t> unsettled_bytes;  ///< Set once it is recalled.
    std::uint64_t progress_seen = 0;
  };
  struct Slot {
    std::atomic<std::uint64_t> inode = 0;  ///< 0 unless the file lacks what was written here.
    std::mutex mutex;
    std::optional<Tenancy> tenancy;
  };

  std::string answer(const Ioctl& call);
  intercept::Lease grant(Handle& handle, std::uint64_t offset);
  intercept::MapMessage map(const Handle& handle, std::uint64_t offset);
  void recall_if(std::uint64_t inode, const std::function<bool(const Tenancy&)>& condition);
  void recall(std::uint64_t inode);
  void abandon(const Handle& handle);
  void recall_slot(std::size_t index);
  void end_maps(const Inode& inode);
  void sweep();

  Mount& mount_;
  Descriptor shared_file_;
  /// Never unmapped: the kernel looks at `alive` when its holder ends.
  intercept::SharedBlock* shared_ = nullptr;
  intercept::Greeting greeting_{};
  std::mutex granting_;
  std::uint32_t last_serial_ = 0;
  std::array<Slot, std::tuple_size_v<decltype(intercept::SharedBlock::leases)>> slots_;
  std::jthread sweeper_;
};

}  // namespace railyard::fuse
