#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"

// Decides which rank reads each block that some ranks want, and to whom it passes the bytes on.
namespace railyard::checkpoint {

struct WantedRange {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  static void fields(auto& self, auto& codec) { codec(self.path, self.offset, self.bytes); }
};

struct FilePlace {
  std::uint64_t size = 0;
  std::uint32_t cache = 0;
  /// The ranks whose manifests in that cache describe the file. Empty if no cache has it.
  std::vector<Rank> writers;

  static void fields(auto& self, auto& codec) { codec(self.size, self.cache, self.writers); }
};

/// Some bytes of a rank's WantedRange.
struct ReadPart {
  Rank rank = 0;            ///< Who wants them; or, among `arrivals`, who sends them.
  std::uint64_t range = 0;  ///< Its index in the list of the rank that wants it.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.range, self.offset, self.bytes);
  }
};

/// Whole blocks of a file, which one rank reads.
struct ReadPiece {
  std::string path;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::vector<Rank> writers;  ///< As in FilePlace.
  std::vector<ReadPart> parts;
  /// Some part lies in none of the reader's own, so the piece needs a buffer to be sent from.
  bool is_staged = false;

  static void fields(auto& self, auto& codec) {
    codec(self.path, self.from, self.to, self.writers, self.parts, self.is_staged);
  }
};

/// A rank reads its pieces, and then sends the others' parts and receives its own, each in order.
struct ReadRound {
  std::vector<ReadPiece> pieces;
  std::vector<ReadPart> arrivals;

  static void fields(auto& self, auto& codec) { codec(self.pieces, self.arrivals); }
};

/// The most that a rank stages in one round.
inline constexpr std::uint64_t max_staged_bytes = 128 * mib;

/// Returns the same number of rounds for each rank. `places` must have each wanted file, and the
/// ranges must lie within those. `cache_of_rank` may be empty if no file is in a cache.
std::vector<std::vector<ReadRound>> plan_reads(const std::vector<std::vector<WantedRange>>& wanted,
                                               const std::map<std::string, FilePlace>& places,
                                               const std::vector<std::uint32_t>& cache_of_rank);

}  // namespace railyard::checkpoint
