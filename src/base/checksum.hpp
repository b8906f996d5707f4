#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace railyard {

/// Continues from the checksum of the bytes before these.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t before = 0);

/// The checksum of two pieces end to end, from theirs and the length of the second.
std::uint32_t crc32c_join(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes);

/// A running cryptographic digest.
class Digest {
 public:
  enum class Algorithm : std::uint8_t { md5, sha256 };

  explicit Digest(Algorithm algorithm);

  Digest& add(std::string_view bytes);
  /// The raw bytes. Ends the digest.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string md5(std::string_view bytes);
std::string sha256(std::string_view bytes);
std::string to_base64(std::string_view bytes);

/// 16 hexadecimal digits that stand for a text.
std::string short_digest(std::string_view text);

}  // namespace railyard
