#include "base/codec.hpp"

#include <zstd.h>

#include "base/checksum.hpp"
#include "base/damage.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

constexpr std::string_view magic = "RAILYARD";
constexpr std::size_t header_bytes = magic.size() + 1;
constexpr std::size_t trailer_bytes = 4;
constexpr int compression_level = 1;

}  // namespace

void Encoder::put_number(std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
  bytes_ += static_cast<char>(number);
}

void Encoder::put(const std::string& text) {
  put_number(text.size());
  bytes_ += text;
}

void Decoder::require(bool well_formed) const {
  if (!well_formed) fail_damaged(source_, "its content is malformed");
}

std::uint64_t Decoder::get_number(std::uint64_t largest) {
  std::uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    require(!rest_.empty());
    const std::uint64_t byte = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    require(shift < 63 || byte <= 1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  require(number <= largest);
  return number;
}

void Decoder::get(std::string& text) {
  const std::uint64_t length = get_number(~0ULL);
  require(length <= rest_.size());
  text = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

std::string to_frame(std::string_view content) {
  if (content.size() > max_frame_bytes) {
    fail(ErrorKind::failed, "a piece of bookkeeping passes the limit of {} MiB; move fewer files",
         max_frame_bytes / mib);
  }
  std::string packed(ZSTD_compressBound(content.size()), '\0');
  const std::size_t size = ZSTD_compress(packed.data(), packed.size(), content.data(),
                                         content.size(), compression_level);
  if (ZSTD_isError(size) != 0) fail(ErrorKind::failed, "zstd: {}", ZSTD_getErrorName(size));

  std::string frame(magic);
  frame += static_cast<char>(format_number);
  frame.append(packed, 0, size);
  return frame + to_big_endian(crc32c(frame), trailer_bytes);
}

std::string from_frame(std::string_view frame, std::string_view source) {
  if (frame.size() < header_bytes + trailer_bytes || !frame.starts_with(magic)) {
    fail_damaged(source, "it is cut short or overwritten");
  }
  const std::string_view checked = frame.substr(0, frame.size() - trailer_bytes);
  if (!frame.ends_with(to_big_endian(crc32c(checked), trailer_bytes))) {
    fail_damaged(source, "it fails its checksum");
  }
  const auto format = static_cast<unsigned char>(frame[magic.size()]);
  if (format > format_number) fail_newer_format(source, format);

  const std::string_view packed = checked.substr(header_bytes);
  const std::uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > max_frame_bytes) fail_damaged(source, "its size is past the format's limit");
  std::string content(size, '\0');
  if (ZSTD_decompress(content.data(), size, packed.data(), packed.size()) != size) {
    fail_damaged(source, "it does not decompress");
  }
  return content;
}

void fail_damaged(std::string_view source, std::string_view cause) {
  fail(ErrorKind::damaged, "{}{}: {}{}", source, damage_phrase, cause, damage_advice);
}

void fail_newer_format(std::string_view source, std::uint64_t format) {
  fail(ErrorKind::unsupported,
       "{} has the newer format {}, and this Railyard reads up to format {}; upgrade Railyard",
       source, format, format_number);
}

std::string to_big_endian(std::uint64_t number, std::size_t bytes) {
  std::string result(bytes, '\0');
  for (; bytes > 0; number >>= 8) result[--bytes] = static_cast<char>(number);
  return result;
}

}  // namespace railyard
