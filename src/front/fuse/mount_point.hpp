#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/descriptor.hpp"

// Inspects, locks and unmounts mount points.
namespace railyard::fuse {

struct Mounted {
  std::string source;
  std::string type;
  bool read_only = false;
  bool allows_others = false;

  bool operator==(const Mounted&) const = default;
  [[nodiscard]] bool is_railyard() const { return type == "fuse.railyard"; }
};

/// The path as the kernel lists it. Works on a stale mount, and on a folder that is missing.
std::string resolve(const std::string& folder);

/// The mount table's entry for `folder`, if any. Of stacked mounts, returns the topmost.
std::optional<Mounted> mounted_on(const std::string& folder);

/// Whether `folder` is a mount whose daemon has died.
bool is_stale(const std::string& folder);

bool shows_destroyed_container(const std::string& folder);

/// The device number, which tells successive mounts on `folder` apart. Sends no FUSE request.
std::optional<std::uint64_t> device_of(const std::string& folder);

/// Unmounts `folder`. Throws if the mount is in use, unless `even_if_busy`.
void remove_mount(const std::string& folder, bool even_if_busy);

/// Waits until no other process on this node is mounting or unmounting `folder`, or throws after a
/// timeout. The lock is held until the returned descriptor is closed.
Descriptor lock_mount_point(const std::string& folder);

}  // namespace railyard::fuse
