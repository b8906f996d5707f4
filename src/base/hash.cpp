#include "base/hash.hpp"

#include <xxhash.h>

// This header picks AVX2 or AVX-512 at run time. Only x86 builds of xxHash that have the dispatcher
// install it.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

namespace railyard {

Hash128 hash128(std::string_view bytes, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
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
