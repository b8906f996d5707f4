#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/range_set.hpp"
#include "base/units.hpp"

namespace railyard::fs {

/// Local space for writes that have not been uploaded: one unlinked sparse file, divided into
/// slots. Thread-safe.
class Staging {
 public:
  static constexpr std::uint64_t slot_bytes = 4 * mib;

  explicit Staging(std::string folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }

 private:
  friend class Chunk;

  std::uint64_t take_slot();
  void free_slot(std::uint64_t start);

  std::string folder_;
  std::mutex mutex_;
  Descriptor file_;
  std::uint64_t end_ = 0;
  std::vector<std::uint64_t> free_;
  std::atomic<std::uint64_t> used_bytes_ = 0;
};

/// The staged writes to one slot-sized range of a file. Offsets are positions in that file, not in
/// the staging file. Only reading is thread-safe.
class Chunk {
 public:
  Chunk(Staging& staging, std::uint64_t start)
      : staging_(staging), start_(start), slot_(staging.take_slot()) {}
  Chunk(const Chunk&) = delete;
  ~Chunk();

  static std::uint64_t start_for(std::uint64_t offset) {
    return offset - offset % Staging::slot_bytes;
  }

  [[nodiscard]] std::uint64_t start() const { return start_; }
  [[nodiscard]] const RangeSet& ranges() const { return ranges_; }
  [[nodiscard]] std::uint64_t bytes() const { return ranges_.bytes(); }
  [[nodiscard]] int descriptor() const { return staging_.file_.get(); }
  [[nodiscard]] std::uint64_t staging_offset_of(std::uint64_t offset) const {
    return slot_ + (offset - start_);
  }

  void write(std::uint64_t offset, std::string_view bytes);
  /// Records bytes that were put at staging_offset_of() without write().
  void mark_written(std::uint64_t from, std::uint64_t to);
  void truncate(std::uint64_t size) { ranges_ = ranges_.within(0, size); }
  void read(std::uint64_t offset, std::span<char> buffer) const;

 private:
  Staging& staging_;
  std::uint64_t start_;
  std::uint64_t slot_;
  RangeSet ranges_;
  std::uint64_t cost_bytes_ = 0;
};

}  // namespace railyard::fs
