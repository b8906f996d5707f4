#include "base/hash.hpp"

#include <xxhash.h>

// This header picks AVX2 or AVX-512 at run time. Only x86 builds of xxHash that have the dispatcher
// install it.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>

#include "base/checksum.hpp"

namespace railyard {

Hash128 hash128(std::string_view bytes, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.low64, hash.high64};
}

Hash128 block_hash(std::string_view bytes) {
  // An index is more open than a private file in it, and XXH3 is not one-way: it would give a key
  // or a password away.
  constexpr std::size_t max_one_way_bytes = 4096;
  if (bytes.size() > max_one_way_bytes) return hash128(bytes);
  const std::string digest = sha256(bytes);
  XXH128_canonical_t canonical;
  std::copy_n(digest.begin(), sizeof canonical.digest, canonical.digest);
  const XXH128_hash_t hash = XXH128_hashFromCanonical(&canonical);
  return {hash.low64, hash.high64};
}

Hash128 hash_of_list(std::span<const Hash128> hashes) {
  std::string bytes;
  for (const Hash128& hash : hashes) bytes += bytes_of(hash);
  return hash128(bytes);
}

std::string bytes_of(const Hash128& hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, {hash.low, hash.high});
  return {std::begin(canonical.digest), std::end(canonical.digest)};
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.empty() ||
         (bytes.front() == '\0' && bytes.substr(1) == bytes.substr(0, bytes.size() - 1));
}

}  // namespace railyard
