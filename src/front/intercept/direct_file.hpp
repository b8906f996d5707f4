#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

#include "front/intercept/back_end.hpp"
#include "front/intercept/identity.hpp"
#include "front/intercept/mounts.hpp"

namespace railyard::intercept {

/// Shorter reads gain more from the kernel's cache than they lose to FUSE.
inline constexpr std::size_t min_direct_read_bytes = 16 << 10;

/// Bypasses the kernel for one descriptor: writes go to the staging file under a lease, and reads
/// go to the store by a map. For one thread at a time.
class DirectFile {
 public:
  [[nodiscard]] bool is(const Identity& identity) const { return mount_ && identity_ == identity; }
  void open(int descriptor, const Identity& identity, Mount& mount);
  void close();

  /// Whether a call of this size should be served directly. Gets the lease or map that it needs.
  bool prepare(Direction direction, std::uint64_t offset, std::size_t bytes,
               std::uint64_t file_bytes);
  /// Reads or writes a prefix of `data`, and returns its length. After 0, use the kernel instead.
  std::size_t transfer(Direction direction, std::uint64_t offset, std::span<char> data);

  struct Advance {
    off_t from = 0;           ///< The call now owns its range from here on.
    bool is_written = false;  ///< Otherwise the caller must write that range.
  };
  /// Writes at the descriptor's offset, which prepare() was given, and advances it. Returns
  /// nothing, and has done nothing, if the call is for the kernel.
  std::optional<Advance> write_and_advance(off_t offset, std::span<const iovec> pieces,
                                           off_t bytes);

 private:
  /// Exponential backoff for requesting leases and maps. One that serves a single call costs more
  /// than it saves, so each such case in a row doubles the number of calls left to the kernel.
  class Backoff {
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
  bool stage(std::uint64_t offset, std::span<const iovec> pieces);

  [[nodiscard]] bool map_spans(std::uint64_t offset) const;
  [[nodiscard]] bool map_is_valid_at(std::uint64_t offset) const;
  bool ask_for_map(std::uint64_t offset);
  std::size_t read(std::uint64_t offset, std::span<char> data);
  void drop_map();

  int descriptor_ = 0;
  Identity identity_;
  Mount* mount_ = nullptr;

  Lease lease_;
  OwnDescriptor staging_;
  Backoff lease_backoff_;

  MapRange map_;
  Cursor* cursor_ = nullptr;
  pid_t cursor_process_ = 0;
  bool read_failed_ = false;
  Backoff map_backoff_;
};

}  // namespace railyard::intercept
