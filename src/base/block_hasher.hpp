#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/hash.hpp"

struct XXH3_state_s;

namespace railyard {

/// Takes the block_hash() of a block that comes in pieces. They may come in any order, but each
/// byte only once. A piece that comes early is kept in memory until its turn.
class BlockHasher {
 public:
  explicit BlockHasher(std::uint64_t block_bytes);

  /// Returns whether the block is now whole.
  bool add(std::uint64_t offset, std::string_view bytes);
  [[nodiscard]] Hash128 value() const;

 private:
  void append(std::string_view bytes);

  std::uint64_t block_bytes_;
  std::uint64_t next_ = 0;
  std::map<std::uint64_t, std::string> early_;
  std::string short_block_;
  std::shared_ptr<XXH3_state_s> state_;  ///< Null for a block that is short enough to keep.
};

}  // namespace railyard
