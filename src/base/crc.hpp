#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace railyard {

/// The CRCs that S3 stores keep of objects. Railyard's own is crc32c() in base/checksum.hpp.
enum class Crc : std::uint8_t { crc32c, crc32, crc64nvme };

constexpr std::size_t width_bytes(Crc kind) { return kind == Crc::crc64nvme ? 8 : 4; }

std::uint64_t crc_of(Crc kind, std::string_view bytes);

/// The CRC of two ranges concatenated, from the CRC of each and the length of the second.
std::uint64_t crc_join(Crc kind, std::uint64_t first, std::uint64_t second,
                       std::uint64_t second_bytes);

}  // namespace railyard
