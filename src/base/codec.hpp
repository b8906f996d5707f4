#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/units.hpp"

namespace railyard {

/// The newest stored format that this build reads, and the one that it writes.
inline constexpr unsigned format_number = 1;
inline constexpr std::uint64_t max_frame_bytes = 64 * mib;

/// Writes the binary encoding of docs/format.md. A struct takes part by listing its fields once,
/// for both directions:
///
///     static void fields(auto& self, auto& codec) { codec(self.name, self.size); }
class Encoder {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  void put_number(std::uint64_t number);
  void put(const std::string& text);

  template <class T>
  void put(const std::vector<T>& items) {
    put_number(items.size());
    for (const T& item : items) put(item);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else if constexpr (std::signed_integral<T>) {
      put_number(static_cast<std::uint64_t>(value) << 1 ^ (value < 0 ? ~0ULL : 0));
    } else {
      put_number(static_cast<std::uint64_t>(value));
    }
  }

  std::string bytes_;
};

/// Reads what Encoder wrote. Anything else throws ErrorKind::damaged, naming `source`.
class Decoder {
 public:
  Decoder(std::string_view bytes, std::string_view source) : rest_(bytes), source_(source) {}

  void operator()(auto&... values) { (get(values), ...); }
  void finish() const { require(rest_.empty()); }

 private:
  void require(bool well_formed) const;
  std::uint64_t get_number(std::uint64_t largest);
  void get(std::string& text);

  template <class T>
  void get(std::vector<T>& items) {
    items.clear();
    for (auto count = get_number(rest_.size()); count > 0; --count) get(items.emplace_back());
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_number(std::numeric_limits<std::underlying_type_t<T>>::max()));
    } else if constexpr (std::signed_integral<T>) {
      const std::uint64_t number = get_number(~0ULL);
      value = static_cast<T>(number >> 1 ^ -(number & 1));
    } else {
      value = static_cast<T>(get_number(std::numeric_limits<T>::max()));
    }
  }

  std::string_view rest_;
  std::string_view source_;
};

std::string encode(const auto& value) {
  Encoder encoder;
  encoder(value);
  return encoder.take();
}

template <class T>
T decode(std::string_view bytes, std::string_view source) {
  T value{};
  Decoder decoder(bytes, source);
  decoder(value);
  decoder.finish();
  return value;
}

/// Makes a frame: the content compressed, with the format number and a checksum.
std::string to_frame(std::string_view content);

/// Returns a frame's content. Throws ErrorKind::damaged, or ErrorKind::unsupported for a newer
/// format.
std::string from_frame(std::string_view frame, std::string_view source);

[[noreturn]] void fail_damaged(std::string_view source, std::string_view cause);
[[noreturn]] void fail_newer_format(std::string_view source, std::uint64_t format);

/// Most significant byte first, so that numbers sort as their bytes do.
std::string to_big_endian(std::uint64_t number, std::size_t bytes = 8);

}  // namespace railyard
