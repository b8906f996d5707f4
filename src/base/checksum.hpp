#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace railyard {

/// The CRC32C of `bytes`. `before` is the CRC32C of any bytes that precede them.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t before = 0);

/// The CRC32C of two ranges concatenated, from the CRC32C of each and the length of the second.
std::uint32_t crc32c_join(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes);
/// The CRC32C of `total_bytes`, from that of each block. Only the last block may be shorter.
std::uint32_t crc32c_of_blocks(std::span<const std::uint32_t> checksums, std::uint64_t block_bytes,
                               std::uint64_t total_bytes);

/// A running cryptographic digest.
class Digest {
 public:
  enum class Algorithm : std::uint8_t { md5, sha256 };

  explicit Digest(Algorithm algorithm);

  Digest& add(std::string_view bytes);
  /// Returns the digest as raw bytes. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string md5(std::string_view bytes);
std::string sha256(std::string_view bytes);
std::string to_base64(std::string_view bytes);

/// The first 16 hexadecimal digits of the text's SHA-256.
std::string short_digest(std::string_view text);

}  // namespace railyard
