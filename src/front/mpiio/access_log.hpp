#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/range_set.hpp"
#include "fs/internal.hpp"

namespace railyard::mpiio {

/// The ranges of a file that one rank has read and written since the last sync point, and when.
/// Thread-safe.
///
/// Collective calls divide time into rounds, which have the same numbers on all ranks. Within a
/// round, the clock is used only to show that a read came before a write.
class AccessLog {
 public:
  struct Write {
    internal::Range range;
    std::uint64_t round = 0;  ///< The round of the last write to these bytes.
    std::uint64_t first_round = 0;
    std::int64_t first_ns = 0;  ///< Lower bound on the first write, since the sync point.
  };

  /// Conflicts of this rank's accesses with others' writes.
  struct Conflicts {
    RangeSet overwritten;                ///< By another rank, in a later round.
    RangeSet contested;                  ///< Written by another rank in the same round.
    std::optional<std::uint64_t> stale;  ///< An offset where a read missed another rank's write.
  };

  static std::int64_t now_ns();

  /// Clears the log. The times are this rank's entry to and exit from a barrier, so one instant
  /// lies between them on every rank. Later times are measured from that instant.
  void restart(std::int64_t entered_ns, std::int64_t left_ns);
  /// For a sync point at which no rank had written.
  void forget_reads();
  void begin_round();

  /// Call before the write is made.
  void note_write(internal::Range range);
  /// Call after the read has finished.
  void note_read(internal::Range range);

  [[nodiscard]] bool has_writes() const;
  [[nodiscard]] std::vector<Write> writes() const;
  [[nodiscard]] Conflicts compare(std::span<const Write> others) const;

 private:
  struct Read {
    internal::Range range;
    std::uint64_t own_round = 0;  ///< The round of this rank's write that it saw; 0 if none.
    std::uint64_t round = 0;
    std::int64_t last_ns = 0;  ///< Upper bound on when the read ended, since the sync point.
  };

  void add_write(Write write);
  void add_read(const Read& read);

  mutable std::mutex mutex_;
  std::uint64_t round_ = 1;
  std::int64_t entered_ns_ = 0;
  std::int64_t left_ns_ = 0;
  std::map<std::uint64_t, Write> writes_;  ///< Keyed by range.to. The ranges are disjoint.
  std::vector<Read> reads_;
};

}  // namespace railyard::mpiio
