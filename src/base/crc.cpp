#include "base/crc.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <array>
#include <cstring>

#include "base/checksum.hpp"

// ISA-L's CRC-64/NVME. It came with version 2.31, and is null where the library is older.
extern "C" [[gnu::weak]] std::uint64_t crc64_rocksoft_refl(std::uint64_t before,
                                                           const unsigned char* bytes,
                                                           std::uint64_t length);

namespace railyard {
namespace {

// In a reflected polynomial the top bit stands for x^0.
constexpr std::uint64_t reflected_polynomial(Crc kind) {
  return kind == Crc::crc32c ? 0x82f63b78 : kind == Crc::crc32 ? 0xedb88320 : 0x9a6c9329ac4bc9b5;
}

constexpr std::uint64_t times_x(Crc kind, std::uint64_t value) {
  return value >> 1 ^ ((value & 1) != 0 ? reflected_polynomial(kind) : 0);
}

constexpr std::uint64_t x_to_the_zero(Crc kind) { return 1ULL << (8 * width_bytes(kind) - 1); }

std::uint64_t multiply(Crc kind, std::uint64_t left, std::uint64_t right) {
  std::uint64_t product = 0;
  for (std::uint64_t term = x_to_the_zero(kind); term != 0; term >>= 1) {
    if ((left & term) != 0) product ^= right;
    right = times_x(kind, right);
  }
  return product;
}

// Table N holds the effect of each byte on the CRC when N more bytes follow it.
constexpr auto crc64_tables = [] {
  std::array<std::array<std::uint64_t, 256>, 16> tables{};
  for (std::size_t byte = 0; byte < 256; ++byte) {
    std::uint64_t value = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) value = times_x(Crc::crc64nvme, value);
      table[byte] = value;
    }
  }
  return tables;
}();

std::uint64_t crc64nvme_by_tables(const unsigned char* bytes, std::size_t length) {
  std::uint64_t state = ~0ULL;
  for (; length >= 16; bytes += 16, length -= 16) {
    std::uint64_t first = 0;
    std::memcpy(&first, bytes, sizeof first);
    first = le64toh(first) ^ state;
    state = 0;
#pragma GCC unroll 8
    for (std::size_t at = 0; at < 8; ++at) state ^= crc64_tables[7 - at][bytes[8 + at]];
#pragma GCC unroll 8
    for (std::size_t at = 0; at < 8; ++at) state ^= crc64_tables[15 - at][first >> 8 * at & 0xff];
  }
  for (; length > 0; ++bytes, --length)
    state = state >> 8 ^ crc64_tables[0][(state ^ *bytes) & 0xff];
  return ~state;
}

}  // namespace

std::uint64_t crc_of(Crc kind, std::string_view bytes) {
  if (kind == Crc::crc32c) return crc32c(bytes);
  const auto* start = reinterpret_cast<const unsigned char*>(bytes.data());
  if (kind == Crc::crc32) return crc32_gzip_refl(0, start, bytes.size());
  return crc64_rocksoft_refl != nullptr ? crc64_rocksoft_refl(0, start, bytes.size())
                                        : crc64nvme_by_tables(start, bytes.size());
}

std::uint64_t crc_join(Crc kind, std::uint64_t first, std::uint64_t second,
                       std::uint64_t second_bytes) {
  // Each byte that follows multiplies the first CRC by x^8.
  for (std::uint64_t power = x_to_the_zero(kind) >> 8; second_bytes != 0; second_bytes >>= 1) {
    if ((second_bytes & 1) != 0) first = multiply(kind, first, power);
    power = multiply(kind, power, power);
  }
  return first ^ second;
}

}  // namespace railyard
