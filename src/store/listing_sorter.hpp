#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "io/spill_vector.hpp"
#include "store/store.hpp"

namespace railyard {

/// Puts a listing into byte order. What exceeds `memory_bytes` goes to a temporary file in sorted
/// runs, which are merged at the end; a listing that came in order is a single run.
class ListingSorter {
 public:
  explicit ListingSorter(std::uint64_t memory_bytes = 16 * mib) : memory_bytes_(memory_bytes) {}

  void add(ObjectInfo info);
  /// Visits each key once, until `visit` returns false. May be called again, but nothing may be
  /// added afterwards.
  void visit_sorted(const Store::Visitor& visit);

 private:
  void spill();

  std::uint64_t memory_bytes_;
  std::vector<ObjectInfo> held_;
  std::uint64_t held_bytes_ = 0;
  SpillVector chunks_{0};
  std::vector<std::size_t> run_ends_;  ///< Indexes into `chunks_`.
  std::string last_spilled_key_;
};

}  // namespace railyard
