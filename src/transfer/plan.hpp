#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/checksum.hpp"
#include "data/segment.hpp"
#include "io/context.hpp"
#include "io/spill_vector.hpp"

namespace railyard {

/// All that a transfer has to send, as numbered batches of segments. A batch gets one receipt.
///
/// The same source always gives the same plan, so its digest both finds an unfinished transfer
/// again and shows that the source has not changed since. Little of it is held in memory.
class Plan {
 public:
  struct Head {
    std::string digest;
    std::uint64_t files = 0;
    std::uint64_t bytes = 0;
    std::uint64_t segments = 0;
    std::uint64_t batches = 0;
    bool archive = false;          ///< See set_archive().
    std::uint64_t hard_links = 0;  ///< How many segments are such.

    static void fields(auto& self, auto& codec) {
      codec(self.digest, self.files, self.bytes, self.segments, self.batches, format1::end,
            self.archive, self.hard_links);
    }
  };
  using FrameSource = std::function<std::string(std::size_t batch)>;

  /// An empty plan, to be filled.
  Plan(bool remote, ProgressCounters& counters) : remote_(remote), counters_(counters) {}
  /// A plan that another process has made.
  Plan(Head head, FrameSource frames, ProgressCounters& counters);

  /// Says that the plain files are to get their owners, extended attributes and hard links. Call it
  /// before add().
  void set_archive();
  /// Adds an entry. Entries must come in byte order of their paths.
  void add(const Entry& entry, const std::vector<Extent>& extents = {});
  /// Ends the plan. After this, any number of threads may read it.
  void close();

  [[nodiscard]] const Head& head() const { return head_; }
  [[nodiscard]] const std::string& digest() const { return head_.digest; }
  [[nodiscard]] std::uint64_t files() const { return head_.files; }
  [[nodiscard]] std::uint64_t bytes() const { return head_.bytes; }
  [[nodiscard]] std::uint64_t segment_count() const { return head_.segments; }
  [[nodiscard]] std::size_t batch_count() const { return head_.batches; }
  [[nodiscard]] std::string frame_of(std::size_t batch) const;
  [[nodiscard]] std::vector<Segment> batch(std::size_t index) const;
  /// All the segments of a file, given one of them and the index of its batch.
  [[nodiscard]] std::vector<Segment> whole_file(std::size_t index, const Segment& segment) const;

  /// Visits the plan's folders, each after all the folders in it.
  void for_each_folder(const std::function<void(const Entry&)>& visit) const;

 private:
  void close_batch();

  Head head_;
  FrameSource frames_;
  bool remote_ = false;
  ProgressCounters& counters_;
  SpillVector batches_;
  std::vector<bool> has_folders_;
  std::vector<Entry> folders_above_;
  std::vector<Segment> open_batch_;
  std::uint64_t open_bytes_ = 0;
  std::uint64_t open_extents_ = 0;
  std::uint64_t open_attribute_bytes_ = 0;
  std::uint64_t entries_ = 0;
  Digest running_digest_{Digest::Algorithm::sha256};
};

}  // namespace railyard
