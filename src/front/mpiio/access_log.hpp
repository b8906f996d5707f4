#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "fs/internal.hpp"

namespace railyard::mpiio {

/// What one rank has read and written of a file since the ranks last met, and when. Thread-safe.
///
/// Collective calls divide time into rounds, which all ranks number alike. Within a round, the
/// clock can show that a read came before a write, and is trusted for nothing else.
class Ledger {
 public:
  struct Write {
    internal::Range range;
    std::uint64_t round = 0;  ///< Of the last write to these bytes.
    std::uint64_t first_round = 0;
    std::int64_t first_ns = 0;  ///< The first came no sooner than this after the meeting.
  };

  /// How this rank's accesses stand to the others' writes. Ranges are in order, and do not overlap.
  struct Findings {
    std::vector<internal::Range> overwritten;  ///< By another rank, in a later round.
    std::vector<internal::Range> contested;    ///< Written by another rank in the same round.
    std::optional<std::uint64_t> stale;  ///< A byte that was read without another's write to it.
  };

  static std::int64_t now_ns();

  /// Forgets all. There was one instant that lay between these two times on every rank.
  void restart(std::int64_t entered_ns, std::int64_t left_ns);
  /// For a meeting that found no writes.
  void forget_reads();
  void begin_round();

  /// Before the write.
  void note_write(internal::Range range);
  /// After the read.
  void note_read(internal::Range range);

  [[nodiscard]] bool has_writes() const;
  [[nodiscard]] std::vector<Write> writes() const;
  [[nodiscard]] Findings compare(std::span<const Write> others) const;

 private:
  struct Read {
    internal::Range range;
    std::uint64_t own_round = 0;  ///< Of this rank's write that it saw; 0 if none.
    std::uint64_t round = 0;
    std::int64_t last_ns = 0;  ///< It ended no later than this after the meeting.
  };

  void add_write(Write write);
  void add_read(const Read& read);

  mutable std::mutex mutex_;
  std::uint64_t round_ = 1;
  std::int64_t entered_ns_ = 0;
  std::int64_t left_ns_ = 0;
  std::map<std::uint64_t, Write> writes_;  ///< By their ends. They do not overlap.
  std::vector<Read> reads_;
};

}  // namespace railyard::mpiio
