#include "base/hash.hpp"

#include <xxhash.h>

// This header picks AVX2 or AVX-512 at run time. Only x86 builds of xxHash that have the dispatcher
// install it.
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>
#include <new>

#include "base/block_hasher.hpp"
#include "base/checksum.hpp"

namespace railyard {
namespace {

// An index is more open than a private file in it, and XXH3 is not one-way: it would give a key or
// a password away.
constexpr std::size_t max_one_way_bytes = 4096;

}  // namespace

Hash128 hash128(std::string_view bytes, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.low64, hash.high64};
}

Hash128 block_hash(std::string_view bytes) {
  if (bytes.size() > max_one_way_bytes) return hash128(bytes);
  const std::string digest = sha256(bytes);
  XXH128_canonical_t canonical;
  std::copy_n(digest.begin(), sizeof canonical.digest, canonical.digest);
  const XXH128_hash_t hash = XXH128_hashFromCanonical(&canonical);
  return {hash.low64, hash.high64};
}

BlockHasher::BlockHasher(std::uint64_t block_bytes) : block_bytes_(block_bytes) {
  if (block_bytes <= max_one_way_bytes) return;
  state_ = {XXH3_createState(), XXH3_freeState};
  if (XXH3_128bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

void BlockHasher::append(std::string_view bytes) {
  next_ += bytes.size();
  if (state_) {
    XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  } else {
    short_block_ += bytes;
  }
}

bool BlockHasher::add(std::uint64_t offset, std::string_view bytes) {
  if (offset == next_) {
    append(bytes);
  } else {
    early_.emplace(offset, bytes);
  }
  while (const auto piece = early_.extract(next_)) append(piece.mapped());
  return next_ == block_bytes_;
}

Hash128 BlockHasher::value() const {
  if (!state_) return block_hash(short_block_);
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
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
