#include "base/checksum.hpp"

#include <isa-l/crc.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <algorithm>

#include "base/crc.hpp"
#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

unsigned char* raw(const char* bytes) {
  return reinterpret_cast<unsigned char*>(const_cast<char*>(bytes));
}

// Fetched once: OpenSSL otherwise looks the algorithm up, under a lock, for every digest.
const EVP_MD* fetch(Digest::Algorithm algorithm) {
  // No clean-up at exit: a program may exit while a transfer's threads still use OpenSSL.
  [[maybe_unused]] static const int started = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
#if OPENSSL_VERSION_MAJOR >= 3
  // MD5 only detects damage here, so a FIPS system may use it too.
  static const EVP_MD* const md5_method = EVP_MD_fetch(nullptr, "MD5", "-fips");
  static const EVP_MD* const sha256_method = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return algorithm == Digest::Algorithm::md5 ? md5_method : sha256_method;
#else
  return algorithm == Digest::Algorithm::md5 ? EVP_md5() : EVP_sha256();
#endif
}

void require(int status) {
  if (status != 1) fail(ErrorKind::failed, "OpenSSL cannot compute a digest; check its set-up");
}

}  // namespace

std::uint32_t crc32c_join(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes) {
  return static_cast<std::uint32_t>(crc_join(Crc::crc32c, first, second, second_bytes));
}

std::uint32_t crc32c_of_blocks(std::span<const std::uint32_t> checksums, std::uint64_t block_bytes,
                               std::uint64_t total_bytes) {
  std::uint32_t whole = 0;
  for (const std::uint32_t checksum : checksums) {
    const std::uint64_t length = std::min(block_bytes, total_bytes);
    whole = crc32c_join(whole, checksum, length);
    total_bytes -= length;
  }
  return whole;
}

std::uint32_t crc32c(std::string_view bytes, std::uint32_t before) {
  std::uint32_t state = ~before;
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, gib);  // ISA-L takes an int.
    state = crc32_iscsi(raw(piece.data()), static_cast<int>(piece.size()), state);
    bytes.remove_prefix(piece.size());
  }
  return ~state;
}

Digest::Digest(Algorithm algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const ForkGuard guard;
  require(EVP_DigestInit_ex(context_.get(), fetch(algorithm), nullptr));
}

Digest& Digest::add(std::string_view bytes) {
  require(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  return *this;
}

std::string Digest::finish() {
  std::string result(EVP_MD_CTX_size(context_.get()), '\0');
  require(EVP_DigestFinal_ex(context_.get(), raw(result.data()), nullptr));
  return result;
}

std::string md5(std::string_view bytes) {
  return Digest(Digest::Algorithm::md5).add(bytes).finish();
}

std::string sha256(std::string_view bytes) {
  return Digest(Digest::Algorithm::sha256).add(bytes).finish();
}

std::string to_base64(std::string_view bytes) {
  std::string result(divide_up(bytes.size(), 3) * 4, '\0');
  EVP_EncodeBlock(raw(result.data()), raw(bytes.data()), static_cast<int>(bytes.size()));
  return result;
}

std::string short_digest(std::string_view text) { return to_hex(sha256(text).substr(0, 8)); }

}  // namespace railyard
