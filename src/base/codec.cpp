#include "base/codec.hpp"

#include <zstd.h>
#include <algorithm>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <utility>

#include <msgpack/null_visitor.hpp>
#include "base/checksum.hpp"
#include "base/damage.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

constexpr std::string_view magic = "RAILYARD";
constexpr std::size_t header_bytes = magic.size() + 1;
constexpr std::size_t trailer_bytes = 4;
constexpr int compression_level = 1;
constexpr std::size_t max_nesting = 32;
constexpr std::size_t hash_bytes = 16;

struct Appender {
  std::string& bytes;

  void write(const char* more, std::size_t count) { bytes.append(more, count); }
};

void pack(std::string& bytes, const auto& write) {
  Appender appender{bytes};
  msgpack::packer<Appender> packer(appender);
  write(packer);
}

std::uint32_t as_count(std::size_t count) {
  if (count > UINT32_MAX) fail(ErrorKind::failed, "a piece of bookkeeping passes 4 GiB");
  return static_cast<std::uint32_t>(count);
}

std::uint64_t from_big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

}  // namespace

void Encoder::put_unsigned(std::uint64_t number) {
  pack(bytes_, [&](auto& packer) { packer.pack_uint64(number); });
}

void Encoder::put_signed(std::int64_t number) {
  pack(bytes_, [&](auto& packer) { packer.pack_int64(number); });
}

void Encoder::put_nil() {
  pack(bytes_, [](auto& packer) { packer.pack_nil(); });
}

void Encoder::begin_array(std::size_t items) {
  pack(bytes_, [&](auto& packer) { packer.pack_array(as_count(items)); });
}

void Encoder::begin_map(std::size_t pairs) {
  pack(bytes_, [&](auto& packer) { packer.pack_map(as_count(pairs)); });
}

void Encoder::put(const std::string& bytes) {
  const std::uint32_t count = as_count(bytes.size());
  pack(bytes_, [&](auto& packer) { packer.pack_bin(count).pack_bin_body(bytes.data(), count); });
}

void Encoder::put(const Hash128& hash) { put(bytes_of(hash)); }

/// Lists the values as the parser meets them. Unlike a tree of objects, this allocates nothing for
/// the items that an array only claims to have.
struct Decoder::Visitor : msgpack::null_visitor {
  std::vector<Value>& values;
  std::size_t max_values = 0;
  std::size_t depth = 0;

  bool add(Kind kind, std::uint64_t number = 0, const char* bytes = nullptr) {
    values.push_back({kind, number, bytes});
    return values.size() <= max_values;
  }

  bool visit_nil() { return add(Kind::nil); }
  bool visit_boolean(bool /*value*/) { return add(Kind::other); }
  bool visit_float32(float /*value*/) { return add(Kind::other); }
  bool visit_float64(double /*value*/) { return add(Kind::other); }
  bool visit_str(const char* /*text*/, std::uint32_t /*count*/) { return add(Kind::other); }
  bool visit_ext(const char* /*bytes*/, std::uint32_t /*count*/) { return add(Kind::other); }
  bool visit_positive_integer(std::uint64_t number) { return add(Kind::positive, number); }
  bool visit_negative_integer(std::int64_t number) {
    return add(number < 0 ? Kind::negative : Kind::positive, static_cast<std::uint64_t>(number));
  }
  bool visit_bin(const char* bytes, std::uint32_t count) { return add(Kind::bytes, count, bytes); }
  bool start_array(std::uint32_t items) {
    return ++depth <= max_nesting && add(Kind::array, items);
  }
  bool start_map(std::uint32_t pairs) { return ++depth <= max_nesting && add(Kind::map, pairs); }
  bool end_array() { return depth-- > 0; }
  bool end_map() { return depth-- > 0; }
};

Decoder::Decoder(std::string_view bytes, std::string_view source, std::size_t max_values)
    : source_(source) {
  values_.reserve(std::min<std::size_t>(bytes.size(), 256));
  Visitor visitor{{}, values_, max_values};
  for (std::size_t offset = 0; offset < bytes.size();)
    require(msgpack::parse(bytes.data(), bytes.size(), offset, visitor));
}

void Decoder::require(bool well_formed) const {
  if (!well_formed) fail_damaged(source_, "its content is malformed");
}

const Decoder::Value& Decoder::take(Kind kind) {
  require(next_ < values_.size() && values_[next_].kind == kind);
  return values_[next_++];
}

bool Decoder::take_nil() {
  const bool is_nil = next_ < values_.size() && values_[next_].kind == Kind::nil;
  if (is_nil) ++next_;
  return is_nil;
}

bool Decoder::take_tag(std::uint64_t tag, std::uint64_t& pairs) {
  if (pairs == 0) return false;
  const std::uint64_t found = take(Kind::positive).number;
  require(found >= tag);
  found == tag ? --pairs : --next_;
  return found == tag;
}

void Decoder::skip_field(std::uint64_t& last_tag) {
  const std::uint64_t tag = take(Kind::positive).number;
  require(std::exchange(last_tag, tag) < tag);
  for (std::uint64_t left = 1; left > 0; --left) {
    const Value& value = values_.at(next_++);
    if (value.kind == Kind::array) left += value.number;
    if (value.kind == Kind::map) left += 2 * value.number;
  }
}

std::uint64_t Decoder::get_unsigned(std::uint64_t largest) {
  const std::uint64_t number = take(Kind::positive).number;
  require(number <= largest);
  return number;
}

std::int64_t Decoder::get_signed() {
  const bool is_negative = next_ < values_.size() && values_[next_].kind == Kind::negative;
  return static_cast<std::int64_t>(is_negative ? take(Kind::negative).number
                                               : get_unsigned(INT64_MAX));
}

void Decoder::get(std::string& bytes) {
  const Value& value = take(Kind::bytes);
  bytes = std::string_view(value.bytes, value.number);
}

void Decoder::get(Hash128& hash) {
  const Value& value = take(Kind::bytes);
  require(value.number == hash_bytes);
  const std::string_view bytes(value.bytes, hash_bytes);
  hash = {from_big_endian(bytes.substr(hash_bytes / 2)),
          from_big_endian(bytes.substr(0, hash_bytes / 2))};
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
  const std::size_t start = format == 1 ? 1 : 0;
  std::string content(start + size, format1::marker);
  if (ZSTD_decompress(&content[start], size, packed.data(), packed.size()) != size) {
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
