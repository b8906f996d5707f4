#pragma once

#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "container/format/record.hpp"
#include "data/erasure_code.hpp"
#include "data/segment.hpp"

// The records that a job's caches keep about a dataset. docs/internals/format.md specifies them.
namespace railyard::checkpoint {

using Rank = std::uint32_t;

/// A dataset and its distribution over a job's caches. What one cache holds of it is a *part*.
struct Dataset {
  std::string id;
  /// A new id each time that a restart moves or rebuilds the dataset.
  std::string attempt;
  std::uint32_t generation = 0;
  /// The id of the job's run that wrote the dataset.
  std::string run;
  std::uint64_t sequence = 0;
  /// False if the job never reached the log, so that `sequence` is only the job's own count.
  bool sequence_is_durable = true;
  Properties attributes;
  DatasetTag tag = DatasetTag();  // With braces or nothing, GCC 12 takes it for uninitialized.
  bool is_output = false;
  /// The dataset must be flushed. This stays set after the flush.
  bool flush_required = false;
  std::uint32_t level = 0;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint32_t parts = 0;
  std::vector<std::uint32_t> part_of_rank;
  bool is_incremental = false;  ///< The job asks for it, even if the container does not.
  /// Of the container that it is for; see adoption.hpp. Empty if its job never reached one.
  std::string container_id;
  /// Of the file system that had that container. Empty for S3.
  std::string mount_point;

  [[nodiscard]] bool is_checkpoint() const { return tag.checkpoint_number > 0; }
  /// Whether this dataset may replace the checkpoint `older`. An empty checkpoint never replaces
  /// one that has bytes.
  [[nodiscard]] bool can_succeed(const Dataset& older) const {
    return is_checkpoint() && (bytes > 0 || older.bytes == 0);
  }
  /// Whether the dataset is not worth flushing, because a job would restart from the stored version
  /// with this sequence instead.
  [[nodiscard]] bool is_outdated_by(std::uint64_t restart_point) const {
    return !is_output && sequence_is_durable && sequence < restart_point;
  }
  /// Whether the same run began this dataset after `output`. If that output is lost, a restart from
  /// this dataset would never write it again.
  [[nodiscard]] bool follows(const Dataset& output) const {
    return run == output.run && tag.number > output.tag.number;
  }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] auto age() const { return std::tuple(sequence, tag.number, id, generation); }
  [[nodiscard]] std::vector<Rank> ranks_of(std::uint32_t part) const;
  /// The pending version to request from the log for this dataset.
  [[nodiscard]] PendingVersion pending_version() const;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.attempt, self.generation, self.run, self.sequence, self.sequence_is_durable,
          self.tag, self.is_output, self.flush_required, self.level, self.files, self.bytes,
          self.parts, self.part_of_rank, format1::end, self.is_incremental, self.attributes,
          self.container_id, self.mount_point);
  }
};

/// A range of a file that one rank is responsible for. Its offset is a multiple of 1 MiB.
struct FileRange {
  Entry entry;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::vector<std::uint32_t> checksums;
  std::vector<Hash128> hashes;  ///< Empty in a cache of format 1.

  /// The range as an extent of the file that is stored under `key`.
  [[nodiscard]] Extent extent(std::uint32_t target, std::string key) const;

  static void fields(auto& self, auto& codec) {
    codec(self.entry, self.offset, self.length, self.checksums, format1::end, self.hashes);
  }
};

/// Cuts an entry into ranges of `max_bytes`, and a shorter last one. An empty entry has one range.
std::vector<FileRange> cut_into_ranges(const Entry& entry, std::uint64_t max_bytes);

/// The file ranges of one rank. Their bytes, concatenated, are the rank's *logical stream*, which
/// is what parity protects.
struct RankFiles {
  Rank rank = 0;
  std::uint64_t bytes = 0;
  std::vector<FileRange> pieces;
  /// Ranks that wrote a file together with this one, and so must share its cache.
  std::vector<Rank> co_writers;

  /// The logical stream as extents of the files below `folder`. Reads of a range that has no
  /// checksums yet are not verified.
  [[nodiscard]] std::vector<Extent> logical_stream(std::uint32_t target,
                                                   const std::string& folder) const;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.bytes, self.pieces, self.co_writers);
  }
};

/// Ranks of different failure groups that protect each other with parity. Each logical stream is
/// cut into as many fragments as the code has data fragments. There is one stripe for each member.
/// Stripe `s` lies on the members from `s` on, wrapping round: first its parity fragments, and then
/// its data fragments.
struct ParitySet {
  struct Fragment {
    Rank rank = 0;
    bool is_parity = false;
    /// In the rank's logical stream or, for parity, in its parity file for this set.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };
  using IsIntact = std::function<bool(const Fragment&)>;

  std::uint32_t number = 0;
  ErasureCode code;
  /// A parity-only member, which is added to fill up the set, has no file ranges here.
  std::vector<RankFiles> members;
  std::vector<Rank> parity_only_members;

  /// Null unless the set protects the rank's files.
  [[nodiscard]] const RankFiles* files_of(Rank rank) const;
  [[nodiscard]] bool protects(Rank rank) const { return files_of(rank) != nullptr; }
  [[nodiscard]] std::uint64_t fragment_bytes() const;
  /// The stripe's fragments in the erasure code's order: data, then parity.
  [[nodiscard]] std::vector<Fragment> stripe(std::uint32_t number) const;
  /// The number of the stripe that holds this fragment of the rank's logical stream. The fragment
  /// has the same number among that stripe's data fragments.
  [[nodiscard]] std::uint32_t stripe_of(Rank rank, std::uint32_t fragment) const;
  /// Chooses the fragments to rebuild a stripe from. An empty fragment is always intact.
  [[nodiscard]] Survivors survivors(const std::vector<Fragment>& fragments,
                                    const IsIntact& is_intact) const;
  /// Whether the intact fragments give all of the rank's logical stream.
  [[nodiscard]] bool can_rebuild(Rank rank, const IsIntact& is_intact) const;

  static void fields(auto& self, auto& codec) {
    codec(self.number, self.code, self.members, self.parity_only_members);
  }
};

struct Membership {
  ParitySet set;
  FileRange parity;  ///< This member's parity file for the set.

  [[nodiscard]] Extent parity_extent(std::uint32_t target) const {
    return parity.extent(target, parity.entry.path);
  }
  static void fields(auto& self, auto& codec) { codec(self.set, self.parity); }
};

/// One rank's record in a cache. It is written once the rank's files and parity are durable.
struct Manifest {
  std::string attempt;
  RankFiles share;
  std::vector<Membership> memberships;

  static void fields(auto& self, auto& codec) { codec(self.attempt, self.share, self.memberships); }
};

/// Percent-encode any bytes as text that a log record can hold, and decode them.
std::string escape_name(std::string_view name);
std::string unescape_name(std::string_view escaped);

/// Returns `name` if it is a valid version name; else an escaped form, shortened if need be.
std::string version_name_for(std::string_view name);

/// The dataset name that a restart reports to the application.
std::string name_for_restart(const PendingVersion& transfer);

}  // namespace railyard::checkpoint
