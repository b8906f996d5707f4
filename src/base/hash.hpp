#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace railyard {

/// Unlike equal CRCs, equal hashes show that two contents are equal.
struct Hash128 {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  /// Combines the hashes of a set's members, in any order.
  Hash128& operator+=(const Hash128& other) {
    low += other.low;
    high += other.high;
    return *this;
  }

  bool operator==(const Hash128&) const = default;
};

/// XXH3-128.
Hash128 hash128(std::string_view bytes, std::uint64_t seed = 0);

/// The hash that an index holds for a block of a file.
Hash128 block_hash(std::string_view bytes);

/// The hash of a list of hashes. Each counts as its 16 bytes, most significant first.
Hash128 hash_of_list(std::span<const Hash128> hashes);

/// The 16 bytes of a hash, most significant first.
std::string bytes_of(const Hash128& hash);

bool is_all_zeros(std::string_view bytes);

}  // namespace railyard
