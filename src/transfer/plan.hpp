#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/checksum.hpp"
#include "base/context.hpp"
#include "base/spool.hpp"
#include "transfer/segment.hpp"

namespace railyard {

/// The size of the parts that a file goes in. `remote` says that they cross the rails.
std::uint64_t part_bytes_for(std::uint64_t file_bytes, bool remote);

/// The segments of one file, whose extents are in order and do not overlap.
void cut_into_segments(const Entry& entry, const std::vector<Extent>& extents, bool remote,
                       const std::function<void(Segment)>& take);

/// All that a transfer has to send, as numbered batches of segments. A batch gets one receipt.
///
/// The same source always gives the same plan, so its digest both finds an unfinished transfer
/// again and shows that the source has not changed since. Little of it is held in memory.
class Plan {
 public:
  Plan(bool remote, Tally& tally) : remote_(remote), tally_(tally) {}

  /// In byte order of paths.
  void add(const Entry& entry, const std::vector<Extent>& extents = {});
  /// After this, any number of threads may read.
  void close();

  [[nodiscard]] const std::string& digest() const { return digest_; }
  [[nodiscard]] std::uint64_t files() const { return files_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t segment_count() const { return segment_count_; }
  [[nodiscard]] std::size_t batch_count() const { return batches_.size(); }
  [[nodiscard]] std::vector<Segment> batch(std::size_t index) const;
  /// All the segments of a file, given one of them and its batch.
  [[nodiscard]] std::vector<Segment> whole_file(std::size_t index, const Segment& segment) const;

  /// Visits the folders, each after all that are in it.
  void for_each_folder(const std::function<void(const Entry&)>& visit) const;

 private:
  void close_batch();

  bool remote_;
  Tally& tally_;
  Spool batches_;
  std::vector<std::size_t> batches_with_folders_;
  std::vector<Segment> open_batch_;
  std::uint64_t open_bytes_ = 0;
  std::uint64_t entries_ = 0;
  std::uint64_t files_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t segment_count_ = 0;
  Digest running_digest_{Digest::Algorithm::sha256};
  std::string digest_;
};

/// 16 hexadecimal digits that stand for a text.
std::string short_digest(std::string_view text);

}  // namespace railyard
