#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace railyard::mpiio {

/// Whether the type is one of MPI's own, which must not be freed.
bool is_predefined(MPI_Datatype type);

/// Where the bytes of an MPI datatype lie when it is repeated without end. A *position* counts only
/// those bytes, and an *offset* also counts the gaps between them.
class TypeMap {
 public:
  explicit TypeMap(MPI_Datatype type);
  /// One with no gaps.
  explicit TypeMap(std::uint64_t size);

  /// The bytes in one repetition.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Whether there is no gap, within a repetition or between two.
  [[nodiscard]] bool is_dense() const {
    return blocks_.size() == 1 && extent_ == static_cast<std::int64_t>(size_);
  }
  /// The size must not be 0.
  [[nodiscard]] std::int64_t offset_of(std::uint64_t position) const;

  /// Calls `visit(offset, bytes)` for each run of adjacent bytes, in order of position, until it
  /// returns false.
  void for_each_run(std::uint64_t position, std::uint64_t bytes, const auto& visit) const {
    if (bytes == 0) return;
    std::int64_t start = offset_of(position);
    std::uint64_t length = is_dense() ? bytes : 0;
    auto block = block_at(position % size_);
    std::int64_t base = static_cast<std::int64_t>(position / size_) * extent_;
    std::uint64_t skip = position % size_ - block->position;
    for (std::uint64_t left = bytes - length; left > 0; skip = 0) {
      const std::int64_t offset = base + block->offset + static_cast<std::int64_t>(skip);
      if (offset != start + static_cast<std::int64_t>(length)) {
        if (!visit(start, length)) return;
        start = offset;
        length = 0;
      }
      const std::uint64_t taken = std::min(left, block->bytes - skip);
      length += taken;
      left -= taken;
      if (++block == blocks_.end()) {
        block = blocks_.begin();
        base += extent_;
      }
    }
    visit(start, length);
  }

 private:
  struct Block {
    std::int64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint64_t position = 0;
  };
  /// The indices from `first` on, of one dimension of an array.
  struct Indices {
    std::int64_t first = 0;
    std::int64_t count = 0;
  };
  struct Dimension {
    std::int64_t length = 0;
    std::vector<Indices> taken;
  };

  [[nodiscard]] std::vector<Block>::const_iterator block_at(std::uint64_t position) const;
  void add_block(std::int64_t offset, std::uint64_t bytes);
  void add(const TypeMap& element, std::int64_t offset, std::int64_t count);
  void add_array(const TypeMap& element, std::vector<Dimension> dimensions, std::int64_t order);
  void add_rows(const TypeMap& element, const std::vector<Dimension>& dimensions, std::size_t depth,
                std::int64_t index);
  void add_predefined(MPI_Datatype type);
  void add_derived(MPI_Datatype type);

  std::vector<Block> blocks_;  ///< None is empty.
  std::int64_t extent_ = 0;
  std::uint64_t size_ = 0;
};

}  // namespace railyard::mpiio
