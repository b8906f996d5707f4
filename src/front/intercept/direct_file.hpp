#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

#include "front/intercept/back_end.hpp"
#include "front/intercept/identity.hpp"
#include "front/intercept/mounts.hpp"

namespace railyard::intercept {

/// Shorter reads gain more from the kernel's cache than they lose to FUSE.
inline constexpr std::size_t shortest_direct_read_bytes = 16 << 10;

/// A descriptor's way around the kernel: its lease and its map. For one thread at a time.
class DirectFile {
 public:
  [[nodiscard]] bool is(const Identity& identity) const { return mount_ && identity_ == identity; }
  void open(int descriptor, const Identity& identity, Mount& mount);
  void close();

  /// Whether a call of this size should start here. Gets the lease or the map that it needs.
  bool prepare(Direction direction, std::uint64_t offset, std::size_t bytes,
               std::uint64_t file_bytes);
  /// Moves some of the first bytes, and returns their count. After 0 the kernel must do the rest.
  std::size_t move(Direction direction, std::uint64_t offset, std::span<char> data);

 private:
  /// A lease or a map that serves a single call costs more than it saves. Each time in a row that
  /// this happens, twice as many calls go to the kernel before the next attempt.
  class Thrift {
   public:
    bool may_ask(std::size_t bytes);
    void note_use() { ++uses_; }

   private:
    std::uint64_t uses_ = 0;
    std::uint32_t pause_ = 0;
    std::uint32_t skipped_ = 0;
  };

  [[nodiscard]] bool lease_continues_at(std::uint64_t offset) const;
  bool ask_for_lease(std::uint64_t offset);
  std::size_t write(std::uint64_t offset, std::span<char> data);

  [[nodiscard]] bool map_spans(std::uint64_t offset) const;
  [[nodiscard]] bool map_holds_at(std::uint64_t offset) const;
  bool ask_for_map(std::uint64_t offset);
  std::size_t read(std::uint64_t offset, std::span<char> data);
  void drop_map();

  int descriptor_ = 0;
  Identity identity_;
  Mount* mount_ = nullptr;

  Lease lease_;
  OwnDescriptor staging_;
  Thrift lease_thrift_;

  MapRange map_;
  Cursor* cursor_ = nullptr;
  pid_t cursor_process_ = 0;
  bool read_failed_ = false;
  Thrift map_thrift_;
};

}  // namespace railyard::intercept
