#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "container/format/record.hpp"
#include "data/erasure_code.hpp"
#include "data/segment.hpp"

// What a job's caches record of a dataset. docs/format.md specifies it.
namespace railyard::checkpoint {

using Rank = std::uint32_t;

/// One dataset, as it lies in one arrangement of caches. What one cache holds of it is a *part*.
struct Dataset {
  std::string id;
  std::string attempt;  ///< New each time that a restart moves it or rebuilds it.
  std::uint32_t generation = 0;
  std::string run;  ///< The start of the job that wrote it.
  std::uint64_t sequence = 0;
  bool anchored = true;  ///< Otherwise the job never saw the log, and `sequence` is only its own.
  DatasetTag tag;
  bool is_output = false;
  bool is_due = false;  ///< It is to be flushed.
  std::uint32_t level = 0;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint32_t parts = 0;
  std::vector<std::uint32_t> part_of_rank;

  [[nodiscard]] bool is_checkpoint() const { return tag.checkpoint_number > 0; }
  /// Whether an older checkpoint may give way to it. One with bytes never does to an empty one.
  [[nodiscard]] bool can_succeed(const Dataset& older) const {
    return is_checkpoint() && (bytes > 0 || older.bytes == 0);
  }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] auto age() const { return std::tuple(sequence, tag.number, id, generation); }
  [[nodiscard]] std::vector<Rank> ranks_of(std::uint32_t part) const;
  /// What it asks of the log.
  [[nodiscard]] Reservation reservation() const;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.attempt, self.generation, self.run, self.sequence, self.anchored, self.tag,
          self.is_output, self.is_due, self.level, self.files, self.bytes, self.parts,
          self.part_of_rank);
  }
};

/// A range of a file that one rank answers for. It starts at a whole MiB.
struct Piece {
  Entry entry;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::vector<std::uint32_t> checksums;

  /// As a range of its file, which lies under this key.
  [[nodiscard]] Extent extent(std::uint32_t target, std::string key) const;

  static void fields(auto& self, auto& codec) {
    codec(self.entry, self.offset, self.length, self.checksums);
  }
};

/// A rank's pieces. Their bytes, end to end, are its *stream*, which is what parity protects.
struct Share {
  Rank rank = 0;
  std::uint64_t bytes = 0;
  std::vector<Piece> pieces;
  std::vector<Rank> companions;  ///< They wrote a file together, and so need the same cache.

  /// The stream, for files that lie below a folder. With no checksums yet, it is unchecked.
  [[nodiscard]] std::vector<Extent> stream(std::uint32_t target, const std::string& folder) const;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.bytes, self.pieces, self.companions);
  }
};

/// Ranks of different failure groups that protect each other. Each stream is cut into as many cells
/// as a stripe has data cells. There are as many stripes as members, each with its cells on the
/// members from its own number on: parity first, and then data.
struct ParitySet {
  struct Cell {
    Rank rank = 0;
    bool is_parity = false;
    std::uint64_t offset = 0;  ///< In the rank's stream, or in its parity for this set.
    std::uint64_t bytes = 0;
  };

  std::uint32_t number = 0;
  ErasureCode code;
  std::vector<Share> members;  ///< One that only fills up the set has an empty share here.
  std::vector<Rank> guests;

  [[nodiscard]] const Share* share_of(Rank rank) const;
  [[nodiscard]] std::uint64_t cell_bytes() const;
  /// In the code's order.
  [[nodiscard]] std::vector<Cell> stripe(std::uint32_t number) const;
  /// The stripe that has this cell of the rank's stream, as the data cell of the same number.
  [[nodiscard]] std::uint32_t stripe_of(Rank rank, std::uint32_t cell) const;

  static void fields(auto& self, auto& codec) {
    codec(self.number, self.code, self.members, self.guests);
  }
};

struct Membership {
  ParitySet set;
  Piece parity;  ///< The member's own.

  static void fields(auto& self, auto& codec) { codec(self.set, self.parity); }
};

/// Written once the rank's files and parity are durable.
struct Manifest {
  std::string attempt;
  Share share;
  std::vector<Membership> memberships;

  static void fields(auto& self, auto& codec) { codec(self.attempt, self.share, self.memberships); }
};

/// Any bytes, as text that fits a record, and back.
std::string escape_name(std::string_view name);
std::string unescape_name(std::string_view escaped);

/// The name itself, if a version may have it.
std::string version_name_for(std::string_view name);

/// The name that a restart gives the application.
std::string name_for_restart(const Reservation& transfer);
bool is_restartable(const Reservation& transfer);

}  // namespace railyard::checkpoint
