#pragma once

#include <optional>
#include <vector>

#include "container/format/record.hpp"
#include "data/segment.hpp"

namespace railyard {

inline constexpr std::uint64_t max_packed_file_bytes = mib;

/// An object that is mostly dead is not shared, so that it can be freed. One part of a file shows
/// how much of most objects is in use, but not of a plain file or a pack. Those are judged together
/// with the others of their folder, by VersionRecord::mostly_dead.
inline bool is_judged_by_folder(const Extent& extent, const Entry& file) {
  return extent.cell_checksums.empty() || file.size <= max_packed_file_bytes;
}

/// Looks up what an incremental transfer may share with its parent version. Thread-safe.
class ParentBlocks {
 public:
  /// The transfer must have a parent.
  ParentBlocks(Store& store, const PendingVersion& transfer);

  /// The parent's extents at this place of the segment's file, in order. Leaves out those that lie
  /// on other targets than the transfer's, or that other users can read than should.
  std::vector<Extent> extents_of(const Segment& segment, std::uint64_t from, std::uint64_t to);

 private:
  std::vector<Extent> look_up(const Segment& segment, std::uint64_t from, std::uint64_t to);
  [[nodiscard]] std::string path_in_parent(std::string path) const;
  [[nodiscard]] bool may_share(const Extent& extent, const Entry& file) const;

  Store& store_;
  Parent parent_;
  Placement placement_;
  std::string dataset_name_;
  ShardCache shards_;
};

/// The extent of just the block of `extents` that has this place and this hash, if there is one.
std::optional<Extent> find_block(const std::vector<Extent>& extents, std::uint64_t file_offset,
                                 std::uint64_t length, const Hash128& hash);

}  // namespace railyard
