#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/descriptor.hpp"

// A folder, and what the kernel has mounted on it.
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

/// The topmost, if there are several.
std::optional<Mounted> mounted_on(const std::string& folder);

/// Whether it is a mount whose daemon has gone.
bool is_stale(const std::string& folder);

bool shows_destroyed_container(const std::string& folder);

/// Tells one mount from the next. Asks no daemon.
std::optional<std::uint64_t> device_of(const std::string& folder);

/// Fails if it is in use, unless `even_if_busy`.
void remove_mount(const std::string& folder, bool even_if_busy);

/// Waits until no other process of this node is mounting or unmounting there. The turn lasts as
/// long as the descriptor.
Descriptor take_turn(const std::string& folder);

}  // namespace railyard::fuse
