#pragma once

#include <span>

#include "transfer/transfer.hpp"

namespace railyard {

/// Reads ranges of files into the caller's buffers, as one transfer. Ranges that share a block, or
/// nearly touch, share a request.
class MemorySink final : public Sink {
 public:
  struct Target {
    std::uint64_t offset = 0;  ///< In the file.
    std::span<char> buffer;

    [[nodiscard]] std::uint64_t end() const { return offset + buffer.size(); }
  };

  explicit MemorySink(Context& context) : context_(context) {}

  /// Plans to fill the targets from the file that has these extents. They may come in any order,
  /// and may overlap in the file. Throws ErrorKind::invalid for one that passes its end, and calls
  /// the file `name` then.
  void add(const Entry& file, const std::vector<Extent>& extents, std::vector<Target> targets,
           std::string_view name);
  /// Fills all the buffers. Call it once.
  void fill_from(const Sources& sources);

 private:
  /// A range of a file that is read in full, and is one entry of the plan.
  struct Run {
    std::uint64_t from = 0;
    std::vector<Target> targets;       ///< In order of offset.
    std::vector<std::uint64_t> reach;  ///< The greatest end of each target and those before it.

    /// Has all the targets with bytes between these offsets of the file.
    [[nodiscard]] std::span<const Target> targets_in(std::uint64_t begin, std::uint64_t end) const;
  };

  void consume(const Segment& segment, const Sources& sources, const Context& context) override;

  Context& context_;
  ProgressCounters planned_;
  Plan plan_{true, planned_};
  std::vector<Run> runs_;
  std::uint64_t wanted_bytes_ = 0;
};

/// Throws ErrorKind::invalid, with ERANGE, unless a file of `size` has this range.
void require_range_in(std::string_view name, std::uint64_t size, std::uint64_t offset,
                      std::uint64_t bytes);

}  // namespace railyard
