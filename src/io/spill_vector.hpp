#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "base/units.hpp"

namespace railyard {

/// A list of byte strings that moves to an unnamed temporary file once it is large. One thread
/// appends; after that, any number may read.
class SpillVector {
 public:
  explicit SpillVector(std::uint64_t memory_bytes = 16 * mib) : memory_bytes_(memory_bytes) {}

  void append(std::string_view item);
  [[nodiscard]] std::string at(std::size_t index) const;
  [[nodiscard]] std::size_t size() const { return ends_.size(); }

 private:
  std::uint64_t memory_bytes_;
  std::vector<std::uint64_t> ends_;
  std::string memory_;
  Descriptor file_;
  std::string file_name_;
};

}  // namespace railyard
