// The encoding of all that Railyard stores or sends: MessagePack, with a structure as a map from
// field tags to values. A structure takes part by listing its fields once, for both directions:
//
//     static void fields(auto& self, auto& codec) { codec(self.name, self.size); }
//
// A field's tag is its place in that list, from 1. So a stored structure may only grow at the end.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/format1/positional.hpp"
#include "base/hash.hpp"
#include "base/units.hpp"

namespace railyard {

/// The newest stored format that this build reads, and the one that it writes.
inline constexpr unsigned format_number = 2;
inline constexpr std::uint64_t max_frame_bytes = 64 * mib;
/// An empty value is one byte, but takes dozens in memory.
inline constexpr std::size_t max_decoded_values = 1 << 24;

class Encoder {
 public:
  /// Writes a structure. Fields that are zero or empty are left out.
  void operator()(const auto&... fields) {
    begin_map((std::size_t{is_written(fields)} + ...));
    std::uint64_t tag = 0;
    (put_field(tag, fields), ...);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else if constexpr (std::signed_integral<T>) {
      put_signed(value);
    } else {
      put_unsigned(static_cast<std::uint64_t>(value));
    }
  }

  template <class T>
  void put(const std::vector<T>& items) {
    begin_array(items.size());
    for (const T& item : items) put(item);
  }

  template <class Key, class T, class Less>
  void put(const std::map<Key, T, Less>& items) {
    begin_map(items.size());
    for (const auto& [key, item] : items) {
      put(key);
      put(item);
    }
  }

  template <class T>
  void put(const std::optional<T>& value) {
    value ? put(*value) : put_nil();
  }

  void put(const std::string& bytes);
  void put(const Hash128& hash);

  std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  static bool is_written(const T& field) {
    if constexpr (std::is_scalar_v<T>) {
      return field != T{};
    } else if constexpr (requires { field.has_value(); }) {
      return field.has_value();
    } else if constexpr (requires { field.begin(); }) {
      return !field.empty();
    } else {
      return !std::same_as<T, format1::End>;
    }
  }

  void put_field(std::uint64_t& /*tag*/, format1::End /*marker*/) {}
  void put_field(std::uint64_t& tag, const auto& field) {
    ++tag;
    if (!is_written(field)) return;
    put_unsigned(tag);
    put(field);
  }

  void put_unsigned(std::uint64_t number);
  void put_signed(std::int64_t number);
  void put_nil();
  void begin_array(std::size_t items);
  void begin_map(std::size_t pairs);

  std::string bytes_;
};

/// Reads a sequence of values that Encoder wrote. Anything else throws ErrorKind::damaged, naming
/// `source`. The bytes must outlive this object.
class Decoder {
 public:
  Decoder(std::string_view bytes, std::string_view source,
          std::size_t max_values = max_decoded_values);

  /// Reads a structure. An absent field is zero or empty, and an unknown one is skipped.
  void operator()(auto&&... fields) {
    std::uint64_t pairs = take(Kind::map).number;
    std::uint64_t tag = 0;
    (get_field(tag, pairs, fields), ...);
    for (; pairs > 0; --pairs) skip_field(tag);
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_class_v<T>) {
      T::fields(value, *this);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_unsigned(std::numeric_limits<std::underlying_type_t<T>>::max()));
    } else if constexpr (std::signed_integral<T>) {
      value = static_cast<T>(get_signed());
    } else {
      value = static_cast<T>(get_unsigned(std::numeric_limits<T>::max()));
    }
  }

  template <class T>
  void get(std::vector<T>& items) {
    items.clear();
    for (auto count = take(Kind::array).number; count > 0; --count) get(items.emplace_back());
  }

  template <class Key, class T, class Less>
  void get(std::map<Key, T, Less>& items) {
    items.clear();
    for (auto count = take(Kind::map).number; count > 0; --count) {
      Key key{};
      get(key);
      const auto [place, is_new] = items.try_emplace(std::move(key));
      require(is_new);
      get(place->second);
    }
  }

  template <class T>
  void get(std::optional<T>& value) {
    value.reset();
    if (!take_nil()) get(value.emplace());
  }

  void get(std::string& bytes);
  void get(Hash128& hash);

  void finish() const { require(next_ == values_.size()); }

 private:
  enum class Kind : std::uint8_t { nil, positive, negative, bytes, array, map, other };

  /// A scalar, or the head of an array or a map, whose items follow it.
  struct Value {
    Kind kind = Kind::other;
    std::uint64_t number = 0;  ///< The integer, or the count of bytes, items or pairs.
    const char* bytes = nullptr;
  };
  struct Visitor;

  /// Makes a value zero or empty, whatever its defaults in C++ are.
  struct Clearer {
    void operator()(auto&&... fields) { (clear(fields), ...); }

    template <class T>
    void clear(T& field) {
      if constexpr (requires { T::fields(field, *this); }) {
        T::fields(field, *this);
      } else if constexpr (!std::is_const_v<T>) {
        field = T{};
      }
    }
  };

  void get_field(std::uint64_t& /*tag*/, std::uint64_t& /*pairs*/, format1::End /*marker*/) {}
  void get_field(std::uint64_t& tag, std::uint64_t& pairs, auto& field) {
    if (!take_tag(++tag, pairs)) return Clearer().clear(field);
    get(field);
  }

  void require(bool well_formed) const;
  const Value& take(Kind kind);
  bool take_nil();
  bool take_tag(std::uint64_t tag, std::uint64_t& pairs);
  void skip_field(std::uint64_t& last_tag);
  std::uint64_t get_unsigned(std::uint64_t largest);
  std::int64_t get_signed();

  std::vector<Value> values_;
  std::size_t next_ = 0;
  std::string_view source_;
};

std::string encode(const auto& value) {
  Encoder encoder;
  encoder.put(value);
  return encoder.take();
}

/// Decodes what encode() made, or what from_frame() found in a frame of format 1.
template <class T>
T decode(std::string_view bytes, std::string_view source,
         std::size_t max_values = max_decoded_values) {
  if (bytes.starts_with(format1::marker)) return format1::decode<T>(bytes.substr(1), source);
  T value{};
  Decoder decoder(bytes, source, max_values);
  decoder.get(value);
  decoder.finish();
  return value;
}

/// Makes a frame: the content compressed, with the format number and a checksum.
std::string to_frame(std::string_view content);

/// Returns a frame's content, after format1::marker if the frame has format 1. Throws
/// ErrorKind::damaged, or ErrorKind::unsupported for a newer format.
std::string from_frame(std::string_view frame, std::string_view source);

[[noreturn]] void fail_damaged(std::string_view source, std::string_view cause);
[[noreturn]] void fail_newer_format(std::string_view source, std::uint64_t format);

/// Most significant byte first, so that numbers sort as their bytes do.
std::string to_big_endian(std::uint64_t number, std::size_t bytes = 8);

}  // namespace railyard
