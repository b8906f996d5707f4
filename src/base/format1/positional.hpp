// Reads the binary encoding of format 1, in which fields follow each other with no tags.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace railyard::format1 {

/// Stands before bytes in this encoding. No MessagePack value starts with it.
inline constexpr char marker = '\xc1';

/// In a list of fields, stands before those that format 1 lacks. They keep their defaults.
struct End {};
inline constexpr End end;

class Decoder {
 public:
  Decoder(std::string_view bytes, std::string_view source) : rest_(bytes), source_(source) {}

  void operator()(auto&&... fields) { static_cast<void>((get(fields) && ...)); }
  void finish() const { require(rest_.empty()); }

 private:
  void require(bool well_formed) const;
  std::uint64_t get_number(std::uint64_t largest);

  // Each returns whether format 1 has more fields.
  static bool get(End /*marker*/) { return false; }
  bool get(std::string& text);

  template <class T>
  bool get(std::vector<T>& items) {
    items.clear();
    for (auto count = get_number(rest_.size()); count > 0; --count) get(items.emplace_back());
    return true;
  }

  template <class T>
  bool get(T& value) {
    if constexpr (requires { T::fields(value, *this); }) {
      T::fields(value, *this);
    } else if constexpr (std::is_class_v<T>) {
      require(false);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_number(std::numeric_limits<std::underlying_type_t<T>>::max()));
    } else if constexpr (std::signed_integral<T>) {
      const std::uint64_t number = get_number(~0ULL);
      value = static_cast<T>(number >> 1 ^ -(number & 1));
    } else {
      value = static_cast<T>(get_number(std::numeric_limits<T>::max()));
    }
    return true;
  }

  std::string_view rest_;
  std::string_view source_;
};

template <class T>
T decode(std::string_view bytes, std::string_view source) {
  T value{};
  Decoder decoder(bytes, source);
  decoder(value);
  decoder.finish();
  return value;
}

/// How many rows a shard claims to have, so that one can be refused before they take memory.
inline std::uint64_t rows_in_shard(std::string_view bytes, std::string_view source) {
  std::uint32_t level = 0;
  std::uint64_t rows = 0;
  Decoder(bytes, source)(level, rows);
  return rows;
}

}  // namespace railyard::format1
