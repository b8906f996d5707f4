#pragma once

#include <span>

#include "transfer/transfer.hpp"

namespace railyard {

/// Reads ranges of files straight into the caller's buffers, as one transfer.
class MemorySink final : public Sink {
 public:
  explicit MemorySink(Context& context) : context_(context) {}

  /// Plans to fill `buffer` from `offset` of the file that has these extents.
  void add(const std::string& path, const std::vector<Extent>& extents, std::uint64_t offset,
           std::span<char> buffer);
  /// Fills all the buffers. Call it once.
  void fill_from(const Sources& sources);

 private:
  void consume(const Segment& segment, const Sources& sources, const Context& context) override;

  Context& context_;
  ProgressCounters planned_;
  Plan plan_{true, planned_};
  std::vector<std::span<char>> buffers_;  ///< One for each entry of the plan.
};

}  // namespace railyard
